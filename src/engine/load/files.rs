//! A model whose files the host has open. They are reached through the host's descriptors, since a download or a sync may
//! rename other files over them at any time.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};

use crate::engine::ggml::Tensor;
use crate::gguf::{Gguf, IF_REALLY_ZERO, experts, tensor};
use crate::os::FileRoute;
use crate::source::{self, Storage};
use crate::telemetry::Log;

pub(crate) struct OpenModel {
    /// Its paths are the files' names.
    pub gguf: Gguf,
    /// What is wrong, if it has a hole.
    hole: Option<String>,
    routes: Vec<FileRoute>,
}

/// Whether one of the host's tensors is a stack of matrices, one for each expert.
pub(crate) fn is_experts(tensor: &Tensor) -> bool {
    tensor.shape[3] == 1 && experts::is_name_of_experts(tensor.name())
}

fn stored_as<'a>(model: &'a Gguf, loaded: &Tensor) -> Option<&'a tensor::Tensor> {
    let stored = model.tensors.iter().find(|stored| stored.name == loaded.name())?;
    let has_same_shape = (0..4).all(|index| stored.dimension(index) == loaded.shape[index] as u64);
    (has_same_shape && loaded.is(stored.kind)).then_some(stored)
}

/// The error's text, with each file's name in place of its descriptor's.
fn with_names(error: &anyhow::Error, open: &[FileRoute]) -> String {
    let mut message = format!("{error:#}");
    let mut routes: Vec<_> = open.iter().collect();
    // One descriptor's number can be the start of another's.
    routes.sort_by_key(|route| std::cmp::Reverse(route.path.as_os_str().len()));
    for route in routes {
        message = message.replace(&*route.path.to_string_lossy(), &route.name.to_string_lossy());
    }
    message
}

fn paths_of(routes: &[FileRoute]) -> Vec<PathBuf> {
    routes.iter().map(|route| route.path.clone()).collect()
}

impl OpenModel {
    fn new(mut gguf: Gguf, open: &[FileRoute]) -> Self {
        let route_with = |path: &PathBuf| open.iter().find(|route| route.path == *path).cloned();
        let routes: Vec<FileRoute> = gguf.paths.iter().filter_map(route_with).collect();
        let names: Vec<_> = routes.iter().map(|route| route.name.clone()).collect();
        let hole = gguf.find_hole_in_files_named(&names);
        gguf.paths = names;
        Self { gguf, hole, routes }
    }

    /// For a host that says which its files are, in order.
    pub(crate) fn of(routes: &[FileRoute]) -> Result<Self> {
        let gguf = Gguf::read_files(&paths_of(routes)).map_err(|error| anyhow!(with_names(&error, routes)))?;
        Ok(Self::new(gguf, routes))
    }

    /// For one that does not: the one open model that has this tensor. A guess between two could give wrong output, so
    /// none is made.
    pub(crate) fn among(open: &[FileRoute], loaded: &Tensor) -> Result<Self> {
        let mut found = Vec::new();
        let mut objections = String::new();
        for model in Gguf::read_all(&paths_of(open)) {
            match model {
                Ok(model) if stored_as(&model, loaded).is_some() => found.push(Self::new(model, open)),
                Ok(_) => {}
                Err(error) => objections += &format!("; {}", with_names(&error, open)),
            }
        }
        let name = loaded.name();
        match &found[..] {
            [] => bail!("{name} is in none of the GGUF files that the host has open{objections}"),
            [_] if objections.is_empty() => Ok(found.remove(0)),
            [_] => bail!("{name} may be from a file that the host has open and that cannot be understood{objections}"),
            [one, another, ..] => {
                let [one, another] = [one, another].map(|model| model.gguf.paths[0].display());
                bail!("{name} could be from {one} or from {another}, as the host has both open")
            }
        }
    }

    /// For a worker, whose host opens no file. It may have only some of the shards.
    pub(crate) fn of_shards_beside(path: &Path) -> Result<Self> {
        let gguf = Gguf::read_present(path)?;
        let routes: Vec<_> = gguf.paths.iter().map(|path| FileRoute::by_name(path)).collect();
        Ok(Self::new(gguf, &routes))
    }

    /// Where one of the host's tensors lies.
    pub(crate) fn find(&self, loaded: &Tensor) -> Result<tensor::Tensor> {
        let stored = stored_as(&self.gguf, loaded).cloned();
        stored.ok_or_else(|| anyhow!("{} is not as the model's file has it", loaded.name()))
    }

    /// Call it while the host has the files open. Writes to them are noticed from now on.
    pub(crate) fn open_files(&self, log: &Log) -> Result<Vec<Box<dyn Storage>>> {
        Ok(source::open_files(&self.routes, log)?)
    }

    pub(super) fn refuse_holes(&self) -> Result<()> {
        match &self.hole {
            Some(complaint) => bail!("{complaint}{IF_REALLY_ZERO} --expert-cache-allow-holes"),
            None => Ok(()),
        }
    }
}
