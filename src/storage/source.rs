//! A model's files as a source of experts: the right bytes, or an error that says why not.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use sha2::{Digest, Sha256};

use super::witness::Witness;
use super::{ATTEMPTS, Storage, read_fully, stamp_of};
use crate::error::{Code, Error, Result};
use crate::layout::{Layout, SECTOR};

struct WitnessedFile {
    storage: Box<dyn Storage>,
    witness: Witness,
}

pub struct Source {
    layout: Arc<Layout>,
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

    /// Fills `room`, the extent's part of a slot.
    pub fn read(&self, layer: usize, expert: u32, extent: usize, room: &mut [u8]) -> Result<()> {
        let range = self.first_range[layer][extent] + expert as usize;
        let extent = &self.layout.layers[layer].extents[extent];
        let WitnessedFile { storage, witness } = &self.files[extent.source.file as usize];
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
