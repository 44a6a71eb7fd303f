//! The hashes that say whose an entry is.

use std::io;
use std::path::{Path, PathBuf};

use sha2::{Digest as _, Sha256};

use crate::error::{Code, Error, Result};
use crate::os::{Access, ModelFile, SECTOR};

const SAMPLES: u64 = 128;

pub(super) type Digest = [u8; 16];

pub(super) fn digest_of(bytes: &[u8]) -> Digest {
    *Sha256::digest(bytes).first_chunk().expect("SHA-256 has 32 bytes")
}

fn of_file(path: &Path) -> io::Result<Digest> {
    let file = ModelFile::open(path, Access::Buffered)?;
    let stamp = file.stamp()?;
    let mut facts = Vec::new();
    facts.extend(stamp.bytes.to_le_bytes());
    facts.extend(stamp.times.map(i64::to_le_bytes).as_flattened());
    let mut sample = [0; SECTOR];
    for number in 0..SAMPLES {
        let count = file.read_at(&mut sample, stamp.bytes / SAMPLES * number)?;
        facts.extend(&sample[..count]);
    }
    Ok(digest_of(&facts))
}

/// Stands for these very files as they are now: their sizes, times and samples. Unlike a source's identity, it covers
/// files that have no experts, such as adapters.
pub(super) fn of_files(paths: &[PathBuf]) -> Result<Digest> {
    let mut digests = Vec::new();
    for path in paths {
        let cannot_read = |error| Error::new(Code::Io, format!("cannot read {}: {error}", path.display()));
        digests.push(of_file(path).map_err(cannot_read)?);
    }
    Ok(digest_of(digests.as_flattened()))
}
