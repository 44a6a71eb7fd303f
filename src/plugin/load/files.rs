//! Which files the host is loading. It tells a back end nothing of them, but has them open.

use std::path::PathBuf;

use anyhow::{Result, bail};

use crate::gguf::header::MAGIC;
use crate::gguf::{Gguf, tensor};
use crate::os::{self, FileRoute};
use crate::plugin::ggml::Tensor;
use crate::plugin::log;
use crate::source::{self, Storage};

pub(super) fn stored_as<'a>(model: &'a Gguf, loaded: &Tensor) -> Option<&'a tensor::Tensor> {
    let stored = model.tensors.iter().find(|stored| stored.name == loaded.name())?;
    let has_same_shape = (0..4).all(|index| stored.dimension(index) == loaded.shape[index] as u64);
    (has_same_shape && stored.kind.number() == loaded.kind).then_some(stored)
}

/// A model whose files the host has open. They are reached through the host's descriptors, since a download or a sync may
/// rename other files over them at any time.
pub(super) struct HostModel {
    /// Its paths are the files' names.
    pub gguf: Gguf,
    /// What is wrong, if it has a hole.
    pub hole: Option<String>,
    routes: Vec<FileRoute>,
}

impl HostModel {
    fn new(mut gguf: Gguf, open: &[FileRoute]) -> Self {
        let route_with = |path: &PathBuf| open.iter().find(|route| route.path == *path).cloned();
        let routes: Vec<FileRoute> = gguf.paths.iter().filter_map(route_with).collect();
        let names: Vec<_> = routes.iter().map(|route| route.name.clone()).collect();
        let hole = gguf.find_hole_in_files_named(&names);
        gguf.paths = names;
        Self { gguf, hole, routes }
    }

    /// The one open model that has this tensor. A guess between two could give wrong output, so none is made.
    pub(super) fn with(loaded: &Tensor) -> Result<Self> {
        let open = os::open_files_starting_with(MAGIC);
        let paths: Vec<_> = open.iter().map(|route| route.path.clone()).collect();
        let mut found = Vec::new();
        let mut objections = String::new();
        for model in Gguf::read_all(&paths) {
            match model {
                Ok(model) if stored_as(&model, loaded).is_some() => found.push(Self::new(model, &open)),
                Ok(_) => {}
                Err(error) => objections += &format!("; {}", with_names(format!("{error:#}"), &open)),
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

    /// Call it while the host has the files open. Writes to them are noticed from now on.
    pub(super) fn open_files(&self) -> Result<Vec<Box<dyn Storage>>> {
        Ok(source::open_files(&self.routes, &log::for_library())?)
    }
}

fn with_names(mut message: String, open: &[FileRoute]) -> String {
    let mut routes: Vec<_> = open.iter().collect();
    // One descriptor's number can be the start of another's.
    routes.sort_by_key(|route| std::cmp::Reverse(route.path.as_os_str().len()));
    for route in routes {
        message = message.replace(&*route.path.to_string_lossy(), &route.name.to_string_lossy());
    }
    message
}
