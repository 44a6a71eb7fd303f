//! The SSD tier: a bounded folder of experts that outlives the process. Whatever goes wrong here is only a miss.

mod entry;
mod folder;
mod inspect;
mod writer;

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fs, io};

use once_cell::sync::OnceCell;
use parking_lot::Mutex;

pub use inspect::{SsdFolder, SsdModel};
pub use writer::Writer;

use crate::cache::Key;
use crate::cache::layout::{LayerLayout, Layout};
use crate::error::{Code, Error, Result};
use crate::os::{ModelFile, Stamp};
use crate::source::scratch::Scratch;
use crate::source::{Source, Storage, read_fully};
use crate::telemetry::{Log, SsdStats};
use crate::{MAX_PARTS, MIB};
use entry::{HEADER_BYTES, Header, Identity, Piece, Sum};
use folder::{ENTRY_SUFFIX, Folder};

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SsdConfig {
    pub directory: PathBuf,
    /// A cap on all that the cache keeps in the directory, for every model. `None` adds half of the free space to
    /// what is there.
    pub budget_bytes: Option<u64>,
    /// Experts enter as they are read from the source, instead of as RAM evicts them.
    pub inclusive: bool,
}

impl SsdConfig {
    pub fn new(directory: impl Into<PathBuf>) -> Self {
        Self { directory: directory.into(), budget_bytes: None, inclusive: false }
    }
}

struct EntryFile(ModelFile);

impl Storage for EntryFile {
    fn name(&self) -> &str {
        "an SSD entry"
    }

    fn is_direct(&self) -> bool {
        self.0.is_direct()
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.0.read_at(buffer, offset)
    }

    fn stamp(&self) -> io::Result<Stamp> {
        self.0.stamp()
    }
}

/// One thread's buffers, kept so that reads allocate nothing.
#[derive(Default)]
pub struct Workspace {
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

pub struct Ssd {
    layout: Arc<Layout>,
    identity: Identity,
    folder: Folder,
    shelf: PathBuf,
    /// By layer: a checksum of where its parts lie, since a host may cache only some of them.
    tags: Vec<u32>,
    present: Vec<AtomicBool>,
    /// By expert and extent: the sums that this process has checked or made.
    sums: Vec<OnceCell<Sum>>,
    most_extents: usize,
    /// Bad entries, for the writer to remove.
    condemned: Mutex<Vec<Key>>,
    direct: AtomicBool,
    counters: Mutex<SsdStats>,
    log: Log,
}

fn tag_of(layer: &LayerLayout) -> u32 {
    let mut tag = crc32fast::Hasher::new();
    for part in layer.extents.iter().map(|extent| extent.source) {
        tag.update([part.file.into(), part.offset, part.stride, part.bytes].map(u64::to_le_bytes).as_flattened());
    }
    tag.finalize()
}

impl Ssd {
    /// There is no writer if the folder cannot be written to.
    pub fn open(config: &SsdConfig, source: &Source, log: &Log) -> Result<(Arc<Self>, Option<Writer>)> {
        let (layout, identity, created) =
            (source.layout.clone(), source.identity(), fs::create_dir_all(&config.directory));
        let folder = Folder::within(&config.directory);
        let shelves = folder.shelves().unwrap_or_default();
        let largest = layout.layers.iter().map(|layer| HEADER_BYTES + layer.slot_bytes).max().unwrap_or(0);
        let least = 2 * folder.overhead() + folder.charge(largest as u64);
        let free = fs4::available_space(&config.directory).unwrap_or(0);
        let budget_bytes = config.budget_bytes.unwrap_or((folder.total(&shelves) + free / 2).max(least));
        if budget_bytes < least {
            let (given, least) = (budget_bytes / MIB, least.div_ceil(MIB));
            let message = format!("an SSD budget of {given} MiB is too small: the smallest that works is {least} MiB");
            return Err(Error::new(Code::InvalidArgument, message));
        }
        let most_extents = layout.layers.iter().map(|layer| layer.extents.len()).max().unwrap_or(MAX_PARTS);
        let counters = SsdStats { budget_bytes, used_bytes: folder.total(&shelves), ..SsdStats::default() };
        let ssd = Arc::new(Self {
            shelf: folder.root.join(hex::encode(identity)),
            tags: layout.layers.iter().map(tag_of).collect(),
            present: (0..layout.keys.count()).map(|_| AtomicBool::new(false)).collect(),
            sums: vec![OnceCell::new(); layout.keys.count() * most_extents],
            condemned: Mutex::default(),
            direct: AtomicBool::new(true),
            counters: Mutex::new(SsdStats { inclusive: config.inclusive, ..counters }),
            log: log.clone(),
            layout,
            identity,
            folder,
            most_extents,
        });
        let stored = shelves.iter().flat_map(|shelf| &shelf.entries);
        stored.filter_map(|entry| ssd.key_at(&entry.path)).for_each(|key| ssd.mark(key, true));
        let writer = created.and_then(|()| Writer::new(ssd.clone(), source));
        if let Err(error) = &writer {
            log.warn(&format!("nothing will be added to the SSD cache {}: {error}", config.directory.display()));
        }
        Ok((ssd, writer.ok()))
    }

    pub fn has(&self, key: Key) -> bool {
        self.present[key as usize].load(Relaxed)
    }

    pub fn count(&self, change: impl FnOnce(&mut SsdStats)) {
        change(&mut self.counters.lock());
    }

    pub fn stats(&self) -> SsdStats {
        let resident = self.present.iter().filter(|present| present.load(Relaxed)).count() as u64;
        SsdStats { resident, ..*self.counters.lock() }
    }

    /// As `Source::read`, if the tier has the expert and its bytes pass their check.
    pub fn read(&self, source: &Source, key: Key, extent: usize, room: &mut [u8], workspace: &mut Workspace) -> bool {
        let (direct, mut found) = (self.direct.load(Relaxed), Found::Nothing);
        if self.has(key) {
            found = self.fetch(source, key, extent, room, workspace, direct);
        }
        // The fault may be the file system's, and not the entry's.
        if found == Found::Bad && direct && self.fetch(source, key, extent, room, workspace, false) == Found::Good {
            self.log.warn("direct reads of the SSD cache fail; using buffered reads, which are slower");
            self.direct.store(false, Relaxed);
            found = Found::Good;
        }
        let mut counters = self.counters.lock();
        if found == Found::Good {
            counters.hits += u64::from(extent == 0);
            counters.bytes_read += self.piece(key, extent).bytes;
            return true;
        }
        counters.misses += u64::from(extent == 0);
        if found == Found::Bad && self.present[key as usize].swap(false, Relaxed) {
            counters.corrupt += 1;
            self.condemned.lock().push(key);
        }
        false
    }

    fn fetch(
        &self,
        source: &Source,
        key: Key,
        extent: usize,
        room: &mut [u8],
        workspace: &mut Workspace,
        direct: bool,
    ) -> Found {
        let file = match ModelFile::open(self.path(key, workspace), direct) {
            Ok(file) => EntryFile(file),
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => return Found::Bad,
            Err(_) => {
                self.mark(key, false);
                return Found::Nothing;
            }
        };
        let (piece, start) = (self.piece(key, extent), HEADER_BYTES + self.layer_of(key).extents[extent].slot_offset);
        let payload = piece.position as usize - start..(piece.position + piece.bytes) as usize - start;
        if read_fully(&file, room, start as u64, payload.end).is_err() {
            return Found::Bad;
        }
        // SHA-256 is slower than a disk. Once it has vouched for the bytes, the source's checksum of them stands in.
        let checked = self.sum(key, extent).get_or_try_init(|| {
            let file_bytes = file.stamp().map_err(drop)?.bytes;
            let sector = workspace.header.read(&file, 0, HEADER_BYTES).map_err(drop)?;
            let stated = *Header::parse(sector, file_bytes).ok_or(())?.pieces().get(extent).ok_or(())?;
            let sum = piece.sum_of(&self.identity, &room[payload.clone()]);
            if stated == (Piece { sum, ..piece }) { Ok(sum) } else { Err(()) }
        });
        if checked.is_ok() && source.agrees(key, extent, &room[payload]) { Found::Good } else { Found::Bad }
    }

    fn mark(&self, key: Key, is_present: bool) {
        self.present[key as usize].store(is_present, Relaxed);
    }

    fn layer_of(&self, key: Key) -> &LayerLayout {
        &self.layout.layers[self.layout.keys.layer(key)]
    }

    fn sum(&self, key: Key, extent: usize) -> &OnceCell<Sum> {
        &self.sums[key as usize * self.most_extents + extent]
    }

    /// All but its sum.
    fn piece(&self, key: Key, extent: usize) -> Piece {
        let (extent, expert) = (&self.layer_of(key).extents[extent], self.layout.keys.expert(key));
        Piece {
            file: extent.source.file.into(),
            offset: extent.start(expert),
            bytes: extent.source.bytes,
            position: (HEADER_BYTES + extent.slot_offset + extent.head(expert)) as u64,
            sum: Sum::default(),
        }
    }

    fn charge(&self, key: Key) -> u64 {
        self.folder.charge((HEADER_BYTES + self.layer_of(key).slot_bytes) as u64)
    }

    fn path<'a>(&self, key: Key, workspace: &'a mut Workspace) -> &'a Path {
        let (keys, Workspace { name, path, .. }) = (&self.layout.keys, workspace);
        let (block, tag) = (self.layer_of(key).block, self.tags[keys.layer(key)]);
        name.clear();
        let _ = write!(name, "{block}-{}-{tag:08x}{ENTRY_SUFFIX}", keys.expert(key));
        path.clone_from(&self.shelf);
        path.push(name);
        path
    }

    /// The expert that a file stands for, if it is one of this model's.
    fn key_at(&self, path: &Path) -> Option<Key> {
        let (block, expert, tag) = folder::parse_name(path).filter(|_| path.parent() == Some(&self.shelf))?;
        let fits = |(layer, &own): (&LayerLayout, &u32)| layer.block == block && own == tag && expert < layer.experts;
        Some(self.layout.keys.key(self.layout.layers.iter().zip(&self.tags).position(fits)?, expert))
    }
}
