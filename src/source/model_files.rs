//! A model's files as a source of experts: the right bytes, or an error that says why not.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use sha2::{Digest, Sha256};

use super::change_detector::Witness;
use super::{ATTEMPTS, Storage, read_fully, stamp_of};
use crate::cache::Key;
use crate::cache::layout::{Extent, Layout, SECTOR};
use crate::error::{Code, Error, Result};

struct WitnessedFile {
    storage: Box<dyn Storage>,
    witness: Witness,
}

pub struct Source {
    pub(crate) layout: Arc<Layout>,
    files: Vec<WitnessedFile>,
    /// By layer and extent: the witness's number for the first expert's range.
    first_range: Vec<Vec<usize>>,
    bytes_read: AtomicU64,
}

impl Source {
    pub fn new(layout: Arc<Layout>, files: Vec<Box<dyn Storage>>) -> Result<Self> {
        let witnessed = |storage: Box<dyn Storage>| Ok(WitnessedFile { witness: Witness::new(&*storage)?, storage });
        let mut files = files.into_iter().map(witnessed).collect::<Result<Vec<_>>>()?;
        let mut first_range = Vec::new();
        for layer in &layout.layers {
            let mut firsts = Vec::new();
            for extent in &layer.extents {
                let WitnessedFile { storage, witness } = &mut files[extent.source.file as usize];
                let (end, size) = (extent.start(layer.experts - 1) + extent.source.bytes, witness.file_bytes());
                if end > size {
                    let (name, block) = (storage.name(), layer.block);
                    return Err(Error::new(
                        Code::Io,
                        format!("{name} is truncated: it has {size} bytes, and layer {block} needs {end}"),
                    ));
                }
                let ranges =
                    (0..layer.experts).map(|expert| witness.watch(extent.start(expert), extent.source.bytes as usize));
                firsts.extend(ranges.min());
            }
            first_range.push(firsts);
        }
        Ok(Self { layout, files, first_range, bytes_read: AtomicU64::new(0) })
    }

    pub fn bytes_read(&self) -> u64 {
        self.bytes_read.load(Ordering::Relaxed)
    }

    pub fn is_direct(&self) -> bool {
        self.files.iter().all(|file| file.storage.is_direct())
    }

    /// Tells models apart by their shape, size and samples, wherever they are stored. Not proof of equal contents.
    pub fn fingerprint(&self) -> String {
        let mut digest = Sha256::new();
        for file in &self.files {
            digest.update(file.witness.file_bytes().to_le_bytes());
            file.witness.sample_checksums().for_each(|checksum| digest.update(checksum.to_le_bytes()));
        }
        for layer in &self.layout.layers {
            digest.update([layer.block, layer.experts].map(u32::to_le_bytes).as_flattened());
        }
        hex::encode(&digest.finalize()[..16])
    }

    /// Stands for these very files as they are now: their places, sizes, times and samples.
    pub fn identity(&self) -> [u8; 16] {
        let mut digest = Sha256::new();
        for WitnessedFile { storage, witness } in &self.files {
            let place = std::fs::canonicalize(storage.name()).unwrap_or_else(|_| storage.name().into());
            digest.update(Sha256::digest(place.as_os_str().as_encoded_bytes()));
            digest.update(witness.file_bytes().to_le_bytes());
            digest.update(witness.trusted().times.map(i64::to_le_bytes).as_flattened());
            witness.sample_checksums().for_each(|checksum| digest.update(checksum.to_le_bytes()));
        }
        *digest.finalize().first_chunk().expect("SHA-256 has 32 bytes")
    }

    pub fn name(&self) -> &str {
        self.files[0].storage.name()
    }

    /// Fails if a file no longer holds what it held at start.
    pub fn check(&self) -> Result<()> {
        self.files.iter().try_for_each(|file| file.witness.recheck(&*file.storage))
    }

    /// An expert's extent, its file, and the witness's number for its bytes.
    fn locate(&self, key: Key, extent: usize) -> (&Extent, &WitnessedFile, usize) {
        let layer = self.layout.keys.layer(key);
        let range = self.first_range[layer][extent] + self.layout.keys.expert(key) as usize;
        let extent = &self.layout.layers[layer].extents[extent];
        (extent, &self.files[extent.source.file as usize], range)
    }

    /// Whether a copy of an extent from elsewhere is what this process has seen of it. The first copy is taken on trust.
    pub fn agrees(&self, key: Key, extent: usize, bytes: &[u8]) -> bool {
        let (_, file, range) = self.locate(key, extent);
        file.witness.agrees(range, bytes)
    }

    /// Fills `room`, the extent's part of a slot.
    pub fn read(&self, key: Key, extent: usize, room: &mut [u8]) -> Result<()> {
        let (extent, WitnessedFile { storage, witness }, range) = self.locate(key, extent);
        let expert = self.layout.keys.expert(key);
        let head = extent.head(expert);
        let end = head + extent.source.bytes as usize;
        for _ in 0..ATTEMPTS {
            let trusted = witness.trusted();
            let outcome = read_fully(
                &**storage,
                &mut room[..end.next_multiple_of(SECTOR)],
                extent.start(expert) - head as u64,
                end,
            );
            // A writer moves the stamp before the bytes, so looking afterwards covers the whole read.
            if stamp_of(&**storage)? == trusted {
                outcome?;
                witness.remember(range, &room[head..end]);
                self.bytes_read.fetch_add(extent.source.bytes, Ordering::Relaxed);
                return Ok(());
            }
            witness.recheck(&**storage)?;
        }
        Err(Error::new(Code::SourceChanged, format!("{} keeps changing while in use", storage.name())))
    }
}
