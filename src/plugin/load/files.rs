//! Which files the host is loading. It tells a back end nothing of them, but has them open.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use anyhow::{Result, bail};

use crate::gguf::header::MAGIC;
use crate::gguf::{Gguf, tensor};
use crate::os;
use crate::plugin::ggml::Tensor;

pub(super) fn stored_as<'a>(model: &'a Gguf, loaded: &Tensor) -> Option<&'a tensor::Tensor> {
    let stored = model.tensors.iter().find(|stored| stored.name == loaded.name())?;
    let has_same_shape = (0..4).all(|index| stored.dimension(index) == loaded.shape[index] as u64);
    (has_same_shape && stored.kind.number() == loaded.kind).then_some(stored)
}

/// The one open model that has this tensor. A guess between two could give wrong output, so none is made.
pub(super) fn model_with(loaded: &Tensor) -> Result<Gguf> {
    let mut found = Vec::new();
    let mut objections = String::new();
    for model in Gguf::read_all(&os::open_files_starting_with(MAGIC)) {
        match model {
            Ok(model) if stored_as(&model, loaded).is_some() => found.push(model),
            Ok(_) => {}
            Err(error) => objections += &format!("; {error:#}"),
        }
    }
    let name = loaded.name();
    match &found[..] {
        [] => bail!("{name} is in none of the GGUF files that the host has open{objections}"),
        [_] if objections.is_empty() => Ok(found.remove(0)),
        [_] => bail!("{name} may be from a file that the host has open and that cannot be understood{objections}"),
        [one, another, ..] => {
            let [one, another] = [one, another].map(|model| model.paths[0].display());
            bail!("{name} could be from {one} or from {another}, as the host has both open")
        }
    }
}

pub(super) fn read(model: &Gguf, stored: &tensor::Tensor, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
    let mut file = File::open(&model.paths[stored.file])?;
    file.seek(SeekFrom::Start(stored.offset + offset))?;
    file.read_exact(bytes)
}
