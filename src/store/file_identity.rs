//! Stands for some very files as they are now: their real paths, sizes, times and samples. Stored entries are named by it,
//! so what goes into it can never change.

use std::io;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::error::{Code, Error, Result};
use crate::os::{Access, ModelFile, SECTOR, Stamp};

const SAMPLES: u64 = 128;
/// Set beside a checksum, so that zero can mean "never read".
const KNOWN: u64 = 1 << 32;

pub(crate) fn checksum(bytes: &[u8]) -> u64 {
    KNOWN | u64::from(crc32fast::hash(bytes))
}

/// The offset and length of each, spread evenly over a file of that size.
pub(crate) fn samples(file_bytes: u64) -> impl Iterator<Item = (u64, usize)> {
    let sectors = file_bytes.div_ceil(SECTOR as u64);
    let count = sectors.min(SAMPLES);
    let offsets = (0..count).map(move |sample| sample * sectors / count * SECTOR as u64);
    offsets.map(move |offset| (offset, (file_bytes - offset).min(SECTOR as u64) as usize))
}

#[derive(Default)]
pub(crate) struct Identity(Sha256);

impl Identity {
    pub(crate) fn add(&mut self, path: &Path, stamp: &Stamp, sample_checksums: impl IntoIterator<Item = u64>) {
        let place = std::fs::canonicalize(path).unwrap_or_else(|_| path.into());
        self.0.update(Sha256::digest(place.as_os_str().as_encoded_bytes()));
        self.0.update(stamp.bytes.to_le_bytes());
        self.0.update(stamp.times.map(i64::to_le_bytes).as_flattened());
        for checksum in sample_checksums {
            self.0.update(checksum.to_le_bytes());
        }
    }

    fn add_unopened(&mut self, path: &Path) -> io::Result<()> {
        let file = ModelFile::open(path, Access::Buffered)?;
        let stamp = file.stamp()?;
        let mut sample = [0; SECTOR];
        let mut checksums = Vec::new();
        for (offset, bytes) in samples(stamp.bytes) {
            let count = file.read_at(&mut sample[..bytes], offset)?;
            checksums.push(checksum(&sample[..count]));
        }
        self.add(path, &stamp, checksums);
        Ok(())
    }

    pub(crate) fn finish(self) -> [u8; 16] {
        *self.0.finalize().first_chunk().expect("SHA-256 has 32 bytes")
    }
}

pub(crate) fn of_files(paths: &[PathBuf]) -> Result<[u8; 16]> {
    let mut identity = Identity::default();
    for path in paths {
        let cannot_read = |error| Error::new(Code::Io, format!("cannot read {}: {error}", path.display()));
        identity.add_unopened(path).map_err(cannot_read)?;
    }
    Ok(identity.finish())
}
