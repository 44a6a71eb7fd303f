//! A model as its GGUF headers describe it: every shard, with expert-major tensors shown as standard ones.

use std::path::{Path, PathBuf};

use crate::sizing::ArenaLimits;
use crate::{Layer, MAX_FILES};
use anyhow::{Context, Result, bail, ensure};

use super::header::Header;
use super::tensor::Tensor;
use super::{expert_major, experts, parser};

pub struct Gguf {
    pub paths: Vec<PathBuf>,
    /// The first file's keys.
    pub header: Header,
    pub tensors: Vec<Tensor>,
    /// The experts, as the host gives them to the library. Those of MTP blocks are left out.
    pub layers: Vec<Layer>,
    /// For those layers. Both are 0 for a dense model.
    pub arena: ArenaLimits,
    /// Why shards were left out.
    pub unreadable: Vec<anyhow::Error>,
}

fn shard_paths(path: &Path, header: &Header) -> Result<Vec<PathBuf>> {
    let count = header.integer("split.count").unwrap_or(1);
    if count <= 1 {
        return Ok(vec![path.to_owned()]);
    }
    ensure!(count <= MAX_FILES as u64, "{} has {count} shards: the limit is {MAX_FILES}", path.display());
    let suffix = |shard: u64| format!("-{:05}-of-{count:05}", shard.saturating_add(1));
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let own = suffix(header.integer("split.no").unwrap_or(0));
    ensure!(
        name.contains(&own),
        "{} is one of {count} shards, but its name lacks {own}, so the others cannot be found",
        path.display()
    );
    Ok((0..count).map(|shard| path.with_file_name(name.replace(&own, &suffix(shard)))).collect())
}

/// Fails if the layers are beyond the library's limits.
fn arena_limits(layers: &[Layer]) -> Result<ArenaLimits> {
    if layers.is_empty() {
        return Ok(ArenaLimits { smallest: 0, smallest_elastic: 0, full: 0 });
    }
    Ok(ArenaLimits::of_layers(layers)?)
}

impl Gguf {
    /// From any shard. Only the first one's header has to be there.
    pub fn read_headers(path: &Path) -> Result<Self> {
        let given = parser::read(path)?;
        let paths = shard_paths(path, &given)?;
        let header = if paths[0] == path { given } else { parser::read(&paths[0])? };
        Self::of_shards(paths, header)
    }

    /// From any shard, and whichever others lie beside it. Without the first, it has tensors but no layers.
    pub(crate) fn read_present(path: &Path) -> Result<Self> {
        let mut paths = shard_paths(path, &parser::read(path)?)?;
        paths.retain(|shard| shard.exists());
        let model = Self::read_files(&paths)?;
        model.check_whole()?;
        Ok(model)
    }

    /// From all of its files, in order.
    pub(crate) fn read_files(paths: &[PathBuf]) -> Result<Self> {
        let first = paths.first().context("a model needs at least one file")?;
        Self::of_shards(paths.to_vec(), parser::read(first)?)
    }

    /// The models that these files make up. Shards are told by their headers, as a download's real names say nothing.
    pub(crate) fn read_all(paths: &[PathBuf]) -> Vec<Result<Self>> {
        let mut models = Vec::new();
        let mut shards = Vec::new();
        for path in paths {
            match parser::read(path) {
                Ok(header) if header.integer("split.count") > Some(1) => shards.push((path.clone(), header)),
                header => models.push(header.and_then(|header| Self::of_shards(vec![path.clone()], header))),
            }
        }
        if !shards.is_empty() {
            models.push(Self::of_unordered_shards(shards));
        }
        models
    }

    fn of_unordered_shards(mut shards: Vec<(PathBuf, Header)>) -> Result<Self> {
        shards.sort_by_key(|(_, header)| header.integer("split.no"));
        let count = shards.len() as u64;
        for (number, (path, header)) in (0..).zip(&shards) {
            let is_in_place =
                header.integer("split.no") == Some(number) && header.integer("split.count") == Some(count);
            ensure!(is_in_place, "{} and the other shards are not those of exactly one model", path.display());
        }
        let paths = shards.iter().map(|(path, _)| path.clone()).collect();
        Self::of_shards(paths, shards.swap_remove(0).1)
    }

    /// `header` is the first one's.
    fn of_shards(paths: Vec<PathBuf>, mut header: Header) -> Result<Self> {
        let path = &paths[0];
        let mut tensors = std::mem::take(&mut header.tensors);
        let mut unreadable = Vec::new();
        for (file, path) in paths.iter().enumerate().skip(1) {
            match parser::read(path) {
                Ok(shard) => tensors.extend(shard.tensors.into_iter().map(|tensor| Tensor { file, ..tensor })),
                Err(error) => unreadable.push(error),
            }
        }
        let unusable = || format!("{} cannot be served", path.display());
        parser::check_unique("tensor", tensors.iter().map(|tensor| &tensor.name)).with_context(unusable)?;
        expert_major::unpack(&header, &mut tensors)
            .with_context(|| format!("{} is an inconsistent expert-major file", path.display()))?;
        let mut layers = experts::layers(&header, &tensors).with_context(unusable)?;
        // MTP blocks must be within the limits too, as a flag can load them.
        arena_limits(&layers).with_context(unusable)?;
        layers.retain(|layer| experts::is_loaded(&header, layer.block));
        let arena = arena_limits(&layers)?;
        Ok(Self { paths, header, tensors, layers, arena, unreadable })
    }

    /// As `read_headers`, but all of the data must be there.
    pub fn read_whole(path: &Path) -> Result<Self> {
        let model = Self::read_headers(path)?;
        model.check_whole()?;
        Ok(model)
    }

    pub fn check_whole(&self) -> Result<()> {
        if let Some(error) = self.unreadable.first() {
            bail!("a shard is missing or damaged: {error:#}");
        }
        for (file, path) in self.paths.iter().enumerate() {
            let has = path.metadata()?.len();
            let needs = self.tensors.iter().filter(|tensor| tensor.file == file).map(Tensor::end).max().unwrap_or(0);
            ensure!(
                needs <= has,
                "{} is incomplete: it has {has} of {needs} bytes; finish its download",
                path.display()
            );
        }
        Ok(())
    }

    pub fn warn_of_holes(&self) {
        if let Some(warning) = self.find_hole() {
            eprintln!("warning: {warning}");
        }
    }

    pub fn is_expert_major(&self) -> bool {
        self.tensors.iter().any(|tensor| tensor.stride.is_some())
    }
}
