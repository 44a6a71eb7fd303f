//! The SHA-256 of each tensor of experts. It is of the experts in order, so it is the same for any sharding or layout.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use crate::cache_directory::{cache_directory, make_own_folder};
use crate::gguf::tensor::Tensor;
use crate::source::{Scratch, Source};
use crate::telemetry::Log;
use crate::{MIB, Part};

/// Enough to keep a fast disk busy while the others hash.
const THREADS: usize = 4;

/// By where a tensor's bytes lie in the files.
type Digests = BTreeMap<String, String>;

fn place_of(tensor: &Tensor) -> String {
    let Part { file, offset, stride, bytes } = tensor.as_part();
    format!("{file}/{offset}/{stride}/{bytes}/{}", tensor.experts())
}

fn digest_of(source: &Source, tensor: &Tensor, scratch: &mut Scratch) -> Result<String> {
    let part = tensor.as_part();
    let mut digest = Sha256::new();
    for expert in 0..tensor.experts() {
        let offset = part.offset + expert * part.stride;
        digest.update(source.read_range(tensor.file, offset, part.bytes as usize, scratch)?);
    }
    Ok(hex::encode(digest.finalize()))
}

fn compute(source: &Source, tensors: &[&Tensor]) -> Result<Digests> {
    let waiting = Mutex::new(tensors.to_vec());
    let take_next = || waiting.lock().pop();
    let compute_some = || -> Result<Digests> {
        let mut scratch = Scratch::default();
        let mut digests = Digests::new();
        while let Some(tensor) = take_next() {
            digests.insert(place_of(tensor), digest_of(source, tensor, &mut scratch)?);
        }
        Ok(digests)
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|_| scope.spawn(compute_some)).collect();
        let mut all = Digests::new();
        for thread in threads {
            all.extend(thread.join().expect("hashing does not panic")?);
        }
        Ok(all)
    })
}

/// Named after these very files, so that any write to them leaves it behind.
fn record_for(source: &Source) -> Option<PathBuf> {
    let folder = cache_directory()?.join("digests");
    make_own_folder(&folder).ok()?;
    Some(folder.join(hex::encode(source.identity())).with_extension("json"))
}

fn read(record: &Path) -> Option<Digests> {
    serde_json::from_slice(&fs::read(record).ok()?).ok()
}

fn write(record: &Path, digests: &Digests) -> Result<()> {
    let file = tempfile::NamedTempFile::new_in(record.with_file_name(""))?;
    serde_json::to_writer(&file, digests)?;
    file.persist(record)?;
    Ok(())
}

/// In the tensors' order. Each is read only the first time that it is asked for, as long as its files stay as they are.
pub(crate) fn of(source: &Source, tensors: &[&Tensor], log: &Log) -> Result<Vec<String>> {
    let record = record_for(source);
    let mut known = record.as_deref().and_then(read).unwrap_or_default();
    let mut unknown = tensors.to_vec();
    unknown.retain(|tensor| !known.contains_key(&place_of(tensor)));
    if !unknown.is_empty() {
        let mib = unknown.iter().map(|tensor| tensor.bytes).sum::<u64>().div_ceil(MIB);
        log.info(&format!("reading {mib} MiB of experts, to compare the machines' copies. Later starts skip this"));
        known.extend(compute(source, &unknown)?);
        if let Some(Err(error)) = record.map(|record| write(&record, &known)) {
            log.warn(&format!("the next start must read them again, as their digests cannot be kept: {error}"));
        }
    }
    Ok(tensors.iter().map(|tensor| known[&place_of(tensor)].clone()).collect())
}
