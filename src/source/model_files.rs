//! A model's files as a source of experts: the right bytes, or an error that says why not.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use sha2::{Digest, Sha256};

use super::change_detector::{ChangeDetector, Recheck, cannot_vouch};
use super::landing::Landing;
use super::scratch::Scratch;
use super::storage::{ATTEMPTS, Storage, read_fully, stamp_of};
use crate::cache::Key;
use crate::cache::layout::{Extent, Layout};
use crate::error::{Code, Error, Result};
use crate::os::{DiskId, SECTOR, Stamp};
use crate::store::file_identity::Identity;

struct WatchedFile {
    storage: Box<dyn Storage>,
    detector: ChangeDetector,
    first_stamp: Stamp,
    /// Whether it has been seen to differ from what it was at start, if only in its times.
    is_touched: AtomicBool,
}

impl WatchedFile {
    fn new(storage: Box<dyn Storage>) -> Result<Self> {
        let detector = ChangeDetector::new(&*storage)?;
        if detector.is_written() {
            return Err(cannot_vouch(&*storage));
        }
        Ok(Self { storage, first_stamp: detector.last_trusted(), detector, is_touched: AtomicBool::new(false) })
    }

    fn mark_touched(&self) -> Error {
        self.is_touched.store(true, Ordering::Relaxed);
        Error::new(Code::SourceChanged, format!("{} is not as it was at start", self.storage.name()))
    }
}

/// One extent of one expert.
struct Located<'a> {
    extent: &'a Extent,
    file: &'a WatchedFile,
    /// The change detector's number for its bytes.
    range: usize,
}

pub(crate) struct Source {
    layout: Arc<Layout>,
    files: Vec<WatchedFile>,
    /// By layer and extent: the change detector's number for the first expert's range.
    first_range: Vec<Vec<usize>>,
    bytes_read: AtomicU64,
}

impl Source {
    pub(crate) fn new(layout: Arc<Layout>, files: Vec<Box<dyn Storage>>) -> Result<Self> {
        let mut files = files.into_iter().map(WatchedFile::new).collect::<Result<Vec<_>>>()?;
        let mut first_range = Vec::new();
        for layer in &layout.layers {
            let mut firsts = Vec::new();
            for extent in &layer.extents {
                let WatchedFile { storage, detector, .. } = &mut files[extent.source.file as usize];
                let end = extent.start(layer.experts - 1) + extent.source.bytes;
                let size = detector.file_bytes();
                if end > size {
                    let name = storage.name();
                    let block = layer.block;
                    return Err(Error::new(
                        Code::Io,
                        format!("{name} is truncated: it has {size} bytes, and layer {block} needs {end}"),
                    ));
                }
                firsts.push(detector.ranges());
                for expert in 0..layer.experts {
                    detector.watch(extent.start(expert), extent.source.bytes as usize);
                }
            }
            first_range.push(firsts);
        }
        Ok(Self { layout, files, first_range, bytes_read: AtomicU64::new(0) })
    }

    pub(crate) fn layout(&self) -> &Arc<Layout> {
        &self.layout
    }

    pub(crate) fn bytes_read(&self) -> u64 {
        self.bytes_read.load(Ordering::Relaxed)
    }

    /// For when the host has closed the files that it loaded its own weights from.
    pub(crate) fn close_idle_handles(&self) {
        for file in &self.files {
            file.storage.close_idle_handles();
        }
    }

    pub(crate) fn is_direct(&self) -> bool {
        self.files.iter().all(|file| file.storage.is_direct())
    }

    /// By file.
    pub(crate) fn disks(&self) -> impl Iterator<Item = Option<DiskId>> {
        self.files.iter().map(|file| file.storage.disk())
    }

    /// Whether `read_untouched` has given up on a file.
    pub(crate) fn is_touched(&self, file: usize) -> bool {
        self.files[file].is_touched.load(Ordering::Relaxed)
    }

    /// Tells models apart by their shape, size and samples, wherever they are stored. Not proof of equal contents.
    pub(crate) fn fingerprint(&self) -> String {
        let mut digest = Sha256::new();
        for file in &self.files {
            digest.update(file.detector.file_bytes().to_le_bytes());
            for checksum in file.detector.sample_checksums() {
                digest.update(checksum.to_le_bytes());
            }
        }
        for layer in &self.layout.layers {
            digest.update([layer.block, layer.experts].map(u32::to_le_bytes).as_flattened());
        }
        hex::encode(&digest.finalize()[..16])
    }

    /// Stands for these very files as they were at start: their places, sizes, times and samples.
    pub(crate) fn identity(&self) -> [u8; 16] {
        let mut identity = Identity::default();
        for WatchedFile { storage, detector, first_stamp, .. } in &self.files {
            identity.add(storage.name().as_ref(), first_stamp, detector.sample_checksums());
        }
        identity.finish()
    }

    pub(crate) fn name(&self) -> &str {
        self.files[0].storage.name()
    }

    /// For bytes that have no checksums: fails unless the files can be taken to hold all that they held at start.
    pub(crate) fn check(&self) -> Result<()> {
        for WatchedFile { storage, detector, .. } in &self.files {
            detector.check(&**storage)?;
            if detector.is_written() {
                return Err(cannot_vouch(&**storage));
            }
        }
        Ok(())
    }

    /// Any bytes of a file, such as a router's.
    pub(crate) fn read_range<'a>(
        &self,
        file: usize,
        offset: u64,
        bytes: usize,
        scratch: &'a mut Scratch,
    ) -> Result<&'a [u8]> {
        let read = scratch.read(&*self.files[file].storage, offset, bytes);
        self.check()?;
        read
    }

    /// One step of reading again what was read before a file's times moved.
    pub(crate) fn recheck_one(&self) -> Result<Recheck> {
        for file in &self.files {
            let progress = file.detector.recheck_one(&*file.storage)?;
            if progress == Recheck::More {
                return Ok(Recheck::More);
            }
        }
        Ok(Recheck::Done)
    }

    fn locate(&self, key: Key, extent: usize) -> Located<'_> {
        let layer = self.layout.keys.layer(key);
        let range = self.first_range[layer][extent] + self.layout.keys.expert(key) as usize;
        let extent = &self.layout.layers[layer].extents[extent];
        Located { extent, file: &self.files[extent.source.file as usize], range }
    }

    /// Whether a copy of an extent from elsewhere is what this process has seen of it. The first copy is taken on trust.
    pub(crate) fn agrees(&self, key: Key, extent: usize, bytes: &[u8]) -> bool {
        let Located { file, range, .. } = self.locate(key, extent);
        file.detector.agrees(range, bytes)
    }

    /// For an extent that has a copy elsewhere. That was made from the file as it was at start, so the file is its equal
    /// only while nothing has touched it.
    pub(crate) fn read_untouched(&self, key: Key, extent: usize, landing: &mut impl Landing) -> Result<()> {
        let Located { extent, file, range } = self.locate(key, extent);
        let expert = self.layout.keys.expert(key);
        let head = extent.head(expert);
        let end = head + extent.source.bytes as usize;
        let outcome = landing.fill(&*file.storage, extent.start(expert) - head as u64, end);
        if stamp_of(&*file.storage)? != file.first_stamp {
            return Err(file.mark_touched());
        }
        outcome?;
        let agrees = landing.inspect(|buffer| file.detector.agrees(range, &buffer[head..end]))?;
        if !agrees {
            return Err(file.mark_touched());
        }
        self.bytes_read.fetch_add(extent.source.bytes, Ordering::Relaxed);
        Ok(())
    }

    /// Fills `buffer`, the extent's part of a slot.
    pub(crate) fn read(&self, key: Key, extent: usize, buffer: &mut [u8]) -> Result<()> {
        let Located { extent, file: WatchedFile { storage, detector, .. }, range } = self.locate(key, extent);
        let expert = self.layout.keys.expert(key);
        let head = extent.head(expert);
        let end = head + extent.source.bytes as usize;
        for _ in 0..ATTEMPTS {
            let trusted = detector.trusted();
            let outcome = read_fully(
                &**storage,
                &mut buffer[..end.next_multiple_of(SECTOR)],
                extent.start(expert) - head as u64,
                end,
            );
            // A writer moves the stamp before the bytes, so looking afterwards covers the whole read.
            if Some(stamp_of(&**storage)?) == trusted {
                outcome?;
                detector.accept(&**storage, range, &buffer[head..end])?;
                self.bytes_read.fetch_add(extent.source.bytes, Ordering::Relaxed);
                return Ok(());
            }
            detector.check(&**storage)?;
        }
        Err(Error::new(Code::SourceChanged, format!("{} keeps changing while in use", storage.name())))
    }
}
