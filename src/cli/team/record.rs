//! The split that a model was first served with on some machines.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::split::{Load, Offer};
use crate::cache_dir::own_folder;

#[derive(Deserialize, Serialize)]
struct Record {
    version: u32,
    /// How many blocks each machine takes, this one first.
    blocks: Vec<usize>,
}

/// The model is known by its tensors, so that it can be moved.
fn path_for(load: &Load, offers: &[Offer]) -> Result<PathBuf> {
    let tensors: Vec<_> = load.model.tensors.iter().map(|tensor| (&tensor.name, tensor.bytes)).collect();
    let addresses: Vec<_> = offers.iter().map(|offer| &offer.address).collect();
    let identity = Sha256::digest(serde_json::to_vec(&(tensors, addresses))?);
    Ok(own_folder("splits")?.join(hex::encode(&identity[..16])).with_extension("json"))
}

pub(super) fn read(load: &Load, offers: &[Offer]) -> Option<Vec<usize>> {
    let Record { blocks, .. } = serde_json::from_slice(&fs::read(path_for(load, offers).ok()?).ok()?).ok()?;
    let total = blocks.iter().try_fold(0_usize, |sum, &count| sum.checked_add(count));
    (blocks.len() == offers.len() && total == Some(load.blocks())).then_some(blocks)
}

pub(super) fn write(load: &Load, offers: &[Offer], counts: &[usize]) -> Result<()> {
    let path = path_for(load, offers)?;
    let record = Record { version: 1, blocks: counts.to_vec() };
    fs::write(&path, serde_json::to_vec(&record)?).with_context(|| format!("cannot write {}", path.display()))
}
