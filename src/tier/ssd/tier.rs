//! One model's entries in one directory: which are there, and reading them with their checks.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::{fs, io};

use once_cell::sync::OnceCell;
use parking_lot::{Mutex, MutexGuard};

use super::entry::{HEADER_BYTES, Header, Identity, Piece, Sum};
use super::folder::{self, ENTRY_SUFFIX, Folder};
use crate::MIB;
use crate::cache::Key;
use crate::cache::layout::{LayerLayout, Layout};
use crate::error::{Error, Result};
use crate::os::{self, Access, DiskId};
use crate::source::{Landing, NamedFile, Scratch, Source, Storage};
use crate::telemetry::{DirectoryStats, KeySet, Log, SsdStats};

/// One of the SSD tier's directories, and how it fills.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SsdConfig {
    /// The cache works in a folder of its own inside it.
    pub directory: PathBuf,
    /// A cap on all that the cache keeps in the directory, for every model. `None` adds half of the free space to
    /// what is there.
    pub budget_bytes: Option<u64>,
    /// Experts enter as they are read from the source, instead of as RAM evicts them.
    pub inclusive: bool,
}

impl SsdConfig {
    /// An exclusive tier with an automatic cap.
    pub fn new(directory: impl Into<PathBuf>) -> Self {
        Self { directory: directory.into(), budget_bytes: None, inclusive: false }
    }
}

/// One thread's buffers, kept so that reads allocate nothing.
#[derive(Default)]
pub(crate) struct EntryBuffers {
    name: String,
    path: PathBuf,
    header: Scratch,
}

#[derive(PartialEq)]
enum Found {
    Good,
    Bad,
    Nothing,
}

pub(crate) struct SsdTier {
    pub(super) source: Arc<Source>,
    pub(super) identity: Identity,
    pub(super) folder: Folder,
    /// This model's.
    pub(super) directory: PathBuf,
    pub(super) log: Log,
    pub(super) present: KeySet,
    /// These four are published for the choice of where to write.
    pub(super) has_writer: AtomicBool,
    pub(super) is_full: AtomicBool,
    pub(super) is_failing: AtomicBool,
    pub(super) bytes_per_second: AtomicU64,
    /// The directory, as it was given.
    name: String,
    disk: Option<DiskId>,
    /// Entries that have failed their check, for the writer to remove.
    pub(super) corrupt: Mutex<Vec<Key>>,
    /// By layer: a checksum of where its parts lie, since a host may cache only some of them.
    tags: Vec<u32>,
    /// By expert and extent: the sums that this process has checked or made.
    sums: Vec<OnceCell<Sum>>,
    most_extents: usize,
    is_direct: AtomicBool,
    counters: Mutex<SsdStats>,
}

fn tag_of(layer: &LayerLayout) -> u32 {
    let mut tag = crc32fast::Hasher::new();
    for part in layer.extents.iter().map(|extent| extent.source) {
        tag.update([part.file.into(), part.offset, part.stride, part.bytes].map(u64::to_le_bytes).as_flattened());
    }
    tag.finalize()
}

impl SsdTier {
    /// Finds this model's entries. A directory that cannot be made or read has none.
    pub(crate) fn open(config: &SsdConfig, source: &Arc<Source>, log: &Log) -> Result<Arc<Self>> {
        // If this fails, so will the writer, which tells the user.
        let _ = fs::create_dir_all(&config.directory);
        let layout = source.layout();
        let folder = Folder::within(&config.directory);
        let directories = folder.directories().unwrap_or_default();
        let used_bytes = folder.total(&directories);
        let least = 2 * folder.overhead() + folder.charge((HEADER_BYTES + layout.largest_slot_bytes()) as u64);
        let free = fs4::available_space(&config.directory).unwrap_or(0);
        let budget_bytes = config.budget_bytes.unwrap_or((used_bytes + free / 2).max(least));
        if budget_bytes < least {
            return Err(Error::invalid(format!(
                "an SSD budget of {} MiB is too small: the smallest that works is {} MiB",
                budget_bytes / MIB,
                least.div_ceil(MIB)
            )));
        }
        let identity = source.identity();
        let ssd = Self {
            source: source.clone(),
            identity,
            directory: folder.root.join(hex::encode(identity)),
            folder,
            log: log.clone(),
            present: KeySet::new(&layout.keys),
            has_writer: AtomicBool::new(false),
            is_full: AtomicBool::new(false),
            is_failing: AtomicBool::new(false),
            bytes_per_second: AtomicU64::new(0),
            name: config.directory.display().to_string(),
            disk: os::disk_of(&config.directory),
            corrupt: Mutex::default(),
            tags: layout.layers.iter().map(tag_of).collect(),
            sums: vec![OnceCell::new(); layout.keys.count() * layout.most_extents()],
            most_extents: layout.most_extents(),
            is_direct: AtomicBool::new(true),
            counters: Mutex::new(SsdStats {
                inclusive: config.inclusive,
                budget_bytes,
                used_bytes,
                ..SsdStats::default()
            }),
        };
        for entry in directories.iter().flat_map(|directory| &directory.entries) {
            if let Some(key) = ssd.key_at(&entry.path) {
                ssd.present.insert(key);
            }
        }
        Ok(Arc::new(ssd))
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn disk(&self) -> Option<&DiskId> {
        self.disk.as_ref()
    }

    /// Whether its last write failed.
    pub(crate) fn is_failing(&self) -> bool {
        self.is_failing.load(Relaxed)
    }

    pub(crate) fn is_full(&self) -> bool {
        self.is_full.load(Relaxed)
    }

    pub(crate) fn set_rate(&self, bytes_per_second: u64) {
        self.bytes_per_second.store(bytes_per_second, Relaxed);
    }

    pub(crate) fn directory_stats(&self) -> DirectoryStats {
        DirectoryStats::new(self.name.clone(), &self.stats())
    }

    pub(crate) fn stats(&self) -> SsdStats {
        let resident = self.present.iter().count() as u64;
        SsdStats { resident, ..*self.counters() }
    }

    /// As `Source::read`. Returns whether the tier has the expert, and its bytes passed their check.
    pub(crate) fn read(&self, key: Key, extent: usize, landing: &mut impl Landing, buffers: &mut EntryBuffers) -> bool {
        let access = self.access();
        let mut found = self.fetch(key, extent, landing, buffers, access);
        // The fault may be the file system's, and not the entry's.
        if found == Found::Bad && access == Access::Direct {
            found = self.fetch(key, extent, landing, buffers, Access::Buffered);
            if found == Found::Good {
                self.log.warn("direct reads of the SSD cache fail; using buffered reads, which are slower");
                self.is_direct.store(false, Relaxed);
            }
        }
        if found == Found::Bad {
            self.drop_corrupt(key);
        }
        if found == Found::Good {
            let mut counters = self.counters();
            // An expert counts once, however many extents it has.
            counters.hits += u64::from(extent == 0);
            counters.bytes_read += self.piece(key, extent).bytes;
        }
        found == Found::Good
    }

    fn drop_corrupt(&self, key: Key) {
        let was_present = self.present.remove(key);
        if was_present {
            self.counters().corrupt += 1;
            self.corrupt.lock().push(key);
        }
    }

    fn fetch(
        &self,
        key: Key,
        extent: usize,
        landing: &mut impl Landing,
        buffers: &mut EntryBuffers,
        access: Access,
    ) -> Found {
        if !self.present.contains(key) {
            return Found::Nothing;
        }
        let file = match NamedFile::open(self.path(key, buffers), "an SSD entry", access) {
            Ok(file) => file,
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => return Found::Bad,
            // The entry is still there.
            Err(error) if os::is_out_of_descriptors(&error) => return Found::Nothing,
            Err(_) => {
                self.present.remove(key);
                return Found::Nothing;
            }
        };
        match self.read_and_check(&file, key, extent, landing, &mut buffers.header) {
            Ok(true) => Found::Good,
            // Being late says nothing about the entry.
            Err(_) if landing.is_withdrawn() => Found::Nothing,
            Ok(false) | Err(_) => Found::Bad,
        }
    }

    fn read_and_check(
        &self,
        file: &NamedFile,
        key: Key,
        extent: usize,
        landing: &mut impl Landing,
        header: &mut Scratch,
    ) -> Result<bool> {
        let piece = self.piece(key, extent);
        let start = HEADER_BYTES + self.layout().layer_of(key).extents[extent].slot_offset;
        let head = piece.position as usize - start;
        let end = head + piece.bytes as usize;
        landing.fill(file, start as u64, end)?;
        let agrees = |buffer: &[u8]| self.source.agrees(key, extent, &buffer[head..end]);
        // SHA-256 is slower than a disk, so it checks only an entry's first read. The source's CRC-32 checks them all.
        if self.sum(key, extent).get().is_some() {
            return landing.inspect(agrees);
        }
        let sum = landing.inspect(|buffer| piece.sum_of(&self.identity, &buffer[head..end]))?;
        let is_sound = stated_piece(file, extent, header) == Some(Piece { sum, ..piece }) && landing.inspect(agrees)?;
        // Not before the CRC-32 has been noted: the read may be withdrawn at any point, and the next relies on it.
        if is_sound {
            self.sum(key, extent).get_or_init(|| sum);
        }
        Ok(is_sound)
    }

    pub(super) fn layout(&self) -> &Layout {
        self.source.layout()
    }

    pub(super) fn access(&self) -> Access {
        if self.is_direct.load(Relaxed) { Access::Direct } else { Access::Buffered }
    }

    pub(super) fn counters(&self) -> MutexGuard<'_, SsdStats> {
        self.counters.lock()
    }

    pub(super) fn sum(&self, key: Key, extent: usize) -> &OnceCell<Sum> {
        &self.sums[key as usize * self.most_extents + extent]
    }

    /// All but its sum.
    pub(super) fn piece(&self, key: Key, extent: usize) -> Piece {
        let extent = &self.layout().layer_of(key).extents[extent];
        let expert = self.layout().keys.expert(key);
        Piece {
            file: extent.source.file.into(),
            offset: extent.start(expert),
            bytes: extent.source.bytes,
            position: (HEADER_BYTES + extent.slot_offset + extent.head(expert)) as u64,
            sum: Sum::default(),
        }
    }

    pub(super) fn charge(&self, key: Key) -> u64 {
        self.folder.charge((HEADER_BYTES + self.layout().layer_of(key).slot_bytes) as u64)
    }

    pub(super) fn path<'a>(&self, key: Key, buffers: &'a mut EntryBuffers) -> &'a Path {
        let EntryBuffers { name, path, .. } = buffers;
        let keys = &self.layout().keys;
        let block = self.layout().layer_of(key).block;
        let tag = self.tags[keys.layer(key)];
        name.clear();
        let _ = write!(name, "{block}-{}-{tag:08x}{ENTRY_SUFFIX}", keys.expert(key));
        path.clone_from(&self.directory);
        path.push(name);
        path
    }

    /// The expert that a file stands for, if it is one of this model's.
    pub(super) fn key_at(&self, path: &Path) -> Option<Key> {
        if path.parent() != Some(&self.directory) {
            return None;
        }
        let name = folder::parse_name(path)?;
        let fits = |(layer, &tag): (&LayerLayout, &u32)| {
            layer.block == name.block && tag == name.tag && name.expert < layer.experts
        };
        let layer = self.layout().layers.iter().zip(&self.tags).position(fits)?;
        Some(self.layout().keys.key(layer, name.expert))
    }
}

/// What an entry's own header says of one extent.
fn stated_piece(file: &NamedFile, extent: usize, scratch: &mut Scratch) -> Option<Piece> {
    let file_bytes = file.stamp().ok()?.bytes;
    let sector = scratch.read(file, 0, HEADER_BYTES).ok()?;
    Header::parse(sector, file_bytes)?.pieces().get(extent).copied()
}
