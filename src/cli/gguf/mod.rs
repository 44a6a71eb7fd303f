//! A model as its GGUF headers describe it: every shard, with expert-major tensors shown as standard ones.
//!
//! The host's own parser cannot serve here: planning comes before a host is built, and before the data has arrived.

pub mod expert_major;
pub mod header;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use expert_arena::{Layer, MAX_FILES, Part};

use header::{Header, Tensor, Value};

/// The families of experts that are routed together, and their parts in the order that the host lists them.
const FAMILIES: [&[&str]; 3] = [
    &["attn_v_exps"],
    &["ffn_gate_up_exps", "ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"],
    &["ffn_gate_chexps", "ffn_up_chexps", "ffn_down_chexps"],
];

pub fn block_in(name: &str) -> Option<u64> {
    name.strip_prefix("blk.")?.split_once('.')?.0.parse::<u32>().ok().map(u64::from)
}

pub struct Gguf {
    pub paths: Vec<PathBuf>,
    /// The first file's keys.
    pub header: Header,
    pub tensors: Vec<Tensor>,
    /// Why shards were left out.
    pub unreadable: Vec<anyhow::Error>,
}

fn shard_paths(path: &Path, header: &Header) -> Result<Vec<PathBuf>> {
    let Some(count) = header.integer("split.count").filter(|&count| count > 1) else {
        return Ok(vec![path.to_owned()]);
    };
    ensure!(count <= MAX_FILES as u64, "{} has {count} shards: the limit is {MAX_FILES}", path.display());
    let number = |shard: u64| format!("-{:05}-of-{count:05}", shard.saturating_add(1));
    let (name, own) =
        (path.file_name().unwrap_or_default().to_string_lossy(), number(header.integer("split.no").unwrap_or(0)));
    ensure!(
        name.contains(&own),
        "{} is one of {count} shards, but its name lacks {own}, so the others cannot be found",
        path.display()
    );
    Ok((0..count).map(|shard| path.with_file_name(name.replace(&own, &number(shard)))).collect())
}

impl Gguf {
    /// From any shard. Only the first one's header has to be there.
    pub fn read_headers(path: &Path) -> Result<Self> {
        let given = Header::read(path)?;
        let paths = shard_paths(path, &given)?;
        let mut header = if paths[0] == path { given } else { Header::read(&paths[0])? };
        let (mut tensors, mut unreadable) = (std::mem::take(&mut header.tensors), Vec::new());
        for (file, path) in paths.iter().enumerate().skip(1) {
            match Header::read(path) {
                Ok(shard) => tensors.extend(shard.tensors.into_iter().map(|tensor| Tensor { file, ..tensor })),
                Err(error) => unreadable.push(error),
            }
        }
        if expert_major::is_packed(&header) {
            expert_major::unpack(&header, &mut tensors)
                .with_context(|| format!("{} is an inconsistent expert-major file", path.display()))?;
        }
        Ok(Self { paths, header, tensors, unreadable })
    }

    /// As `read_headers`, but all of the data must be there.
    pub fn read_whole(path: &Path) -> Result<Self> {
        let model = Self::read_headers(path)?;
        model.check_whole()?;
        Ok(model)
    }

    pub fn check_whole(&self) -> Result<()> {
        if let Some(error) = self.unreadable.first() {
            anyhow::bail!("a shard is missing or damaged: {error:#}");
        }
        for (file, path) in self.paths.iter().enumerate() {
            let (has, needs) =
                (path.metadata()?.len(), self.tensors.iter().filter(|tensor| tensor.file == file).map(end_of).max());
            ensure!(
                needs <= Some(has),
                "{} is incomplete: it has {has} of {} bytes; finish its download",
                path.display(),
                needs.unwrap_or(0)
            );
        }
        Ok(())
    }

    pub fn architecture(&self) -> &str {
        self.header.get("general.architecture").and_then(Value::text).unwrap_or("unknown")
    }

    /// One of the architecture's own numbers, such as `block_count`.
    pub fn number(&self, key: &str) -> Option<u64> {
        self.header.integer(&format!("{}.{key}", self.architecture()))
    }

    /// The experts, as the host gives them to the library.
    pub fn layers(&self) -> Vec<Layer> {
        let mut found = BTreeMap::<_, BTreeMap<usize, Part>>::new();
        for tensor in self.tensors.iter().filter(|tensor| tensor.shape.len() == 3 && tensor.bytes > 0) {
            let Some(block) = block_in(&tensor.name) else { continue };
            let (experts, is_it) = (tensor.shape[2], |role: &&str| tensor.name == format!("blk.{block}.{role}.weight"));
            for (family, order) in
                FAMILIES.iter().enumerate().filter_map(|(family, roles)| Some((family, roles.iter().position(is_it)?)))
            {
                let bytes = tensor.bytes / experts;
                let part = Part {
                    file: tensor.file as u32,
                    offset: tensor.offset,
                    stride: tensor.stride.unwrap_or(bytes),
                    bytes,
                };
                found
                    .entry((block as u32, family, experts.min(u32::MAX.into()) as u32))
                    .or_default()
                    .insert(order, part);
            }
        }
        let top_k = self.number("expert_used_count").unwrap_or(1);
        let layer = |((block, _, experts), parts): ((u32, usize, u32), BTreeMap<usize, Part>)| Layer {
            block,
            experts,
            top_k: top_k.clamp(1, experts.into()) as u32,
            parts: parts.into_values().collect(),
        };
        found.into_iter().map(layer).collect()
    }
}

fn end_of(tensor: &Tensor) -> u64 {
    tensor.offset
        + tensor.stride.map_or(tensor.bytes, |stride| stride * (tensor.shape[2] - 1) + tensor.bytes / tensor.shape[2])
}
