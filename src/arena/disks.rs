//! The disks that hold copies of experts: which copy to read, and what each disk has done.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::cache::Key;
use crate::os::DiskId;
use crate::source::{DiskLoad, Ending, Source, soonest};
use crate::telemetry::DiskStats;
use crate::tier::ssd::{MAX_SSD_DIRECTORIES, SsdSet};

/// A read is given up after so many times what it should have taken, and no sooner than `LEAST_PATIENCE`.
const PATIENCE_FACTOR: f64 = 4.0;
const LEAST_PATIENCE: Duration = Duration::from_secs(2);

/// Where one copy of an expert is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Directory(usize),
    Model,
}

/// The copies that one read has already tried.
#[derive(Clone, Copy, Default)]
pub(super) struct Tried(u32);

impl Tried {
    fn bit(origin: Origin) -> u32 {
        match origin {
            Origin::Directory(index) => 1 << index,
            Origin::Model => 1 << MAX_SSD_DIRECTORIES,
        }
    }

    pub(super) fn with(self, origin: Origin) -> Self {
        Self(self.0 | Self::bit(origin))
    }

    fn contains(self, origin: Origin) -> bool {
        self.0 & Self::bit(origin) != 0
    }
}

/// A read in flight on a disk.
#[derive(Clone, Copy)]
pub(super) struct Attempt {
    pub origin: Origin,
    /// A read of the model's files with no other copy left, whose outcome is final.
    pub is_last_resort: bool,
    /// How long it may take before another copy is tried.
    pub patience: Duration,
    disk: usize,
    is_first_extent: bool,
    bytes: u64,
    began: f64,
}

#[derive(Clone, Copy, Default)]
struct Disk {
    load: DiskLoad,
    bytes_read: u64,
    reads: u64,
    failed_reads: u64,
    abandoned_reads: u64,
    experts_from_model: u64,
}

pub(super) struct Disks {
    source: Arc<Source>,
    ssd: Arc<SsdSet>,
    /// `None` stands for all that the system cannot place.
    ids: Vec<Option<DiskId>>,
    disk_of_file: Vec<usize>,
    disk_of_directory: Vec<usize>,
    most_patience: Duration,
    opened: Instant,
    /// No I/O is done under it.
    disks: Mutex<Vec<Disk>>,
}

impl Disks {
    pub(super) fn new(source: Arc<Source>, ssd: Arc<SsdSet>, stall_timeout: Duration) -> Self {
        let mut ids = Vec::new();
        let mut number = |id: Option<DiskId>| {
            if !ids.contains(&id) {
                ids.push(id.clone());
            }
            ids.iter().position(|known| *known == id).expect("it has been added")
        };
        let disk_of_file = source.disks().map(&mut number).collect();
        let disk_of_directory = ssd.directories().iter().map(|directory| number(directory.disk().cloned())).collect();
        Self {
            source,
            ssd,
            disks: Mutex::new(vec![Disk::default(); ids.len()]),
            ids,
            disk_of_file,
            disk_of_directory,
            // Another copy must have time to arrive before the request is failed.
            most_patience: stall_timeout / 4,
            opened: Instant::now(),
        }
    }

    /// No read is given up sooner.
    pub(super) fn least_patience(&self) -> Duration {
        LEAST_PATIENCE.min(self.most_patience)
    }

    fn now(&self) -> f64 {
        self.opened.elapsed().as_secs_f64()
    }

    fn patience(&self, load: &DiskLoad, bytes: u64, now: f64) -> Duration {
        let seconds = PATIENCE_FACTOR * load.expected_seconds(bytes, now).unwrap_or(0.0);
        let patience = Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
        patience.clamp(self.least_patience(), self.most_patience)
    }

    /// Whether a file of the model may be read in place of a directory. One that cannot be placed may share its disk.
    fn adds_speed(&self, file: usize) -> bool {
        self.ids[self.disk_of_file[file]].is_some() && !self.source.is_touched(file)
    }

    /// Chooses the copy that should come soonest, and counts it as in flight until `end`.
    pub(super) fn begin(&self, key: Key, extent: usize, tried: Tried) -> Attempt {
        let part = self.source.layout().layer_of(key).extents[extent].source;
        let file = part.file as usize;
        let disk_of = |origin| match origin {
            Origin::Directory(index) => self.disk_of_directory[index],
            Origin::Model => self.disk_of_file[file],
        };
        let mut disks = self.disks.lock();
        let now = self.now();
        let choose = |others: Option<Origin>| {
            let copies = self.ssd.holders(key).map(Origin::Directory).chain(others);
            let untried = copies.filter(|&origin| !tried.contains(origin));
            soonest(untried.map(|origin| (origin, &disks[disk_of(origin)].load)), part.bytes, now)
        };
        let has_choice = choose(None).is_some();
        let chosen = if has_choice { choose(self.adds_speed(file).then_some(Origin::Model)) } else { None };
        let origin = chosen.unwrap_or(Origin::Model);
        let disk = disk_of(origin);
        let load = &mut disks[disk].load;
        let patience = self.patience(load, part.bytes, now);
        load.begin(part.bytes, now);
        Attempt {
            origin,
            is_last_resort: chosen.is_none(),
            patience,
            disk,
            is_first_extent: extent == 0,
            bytes: part.bytes,
            began: now,
        }
    }

    /// The disk gets no read that has another copy until this one ends. Returns whether it is the disk's first.
    pub(super) fn give_up(&self, attempt: &Attempt) -> bool {
        let mut disks = self.disks.lock();
        let disk = &mut disks[attempt.disk];
        disk.load.give_up();
        disk.abandoned_reads += 1;
        self.publish_rate(attempt.disk, &disk.load);
        disk.abandoned_reads == 1
    }

    pub(super) fn end(&self, attempt: &Attempt, ending: Ending) {
        let mut disks = self.disks.lock();
        let disk = &mut disks[attempt.disk];
        disk.load.end(attempt.bytes, attempt.began, self.now(), ending);
        disk.reads += 1;
        disk.failed_reads += u64::from(ending == Ending::Failed);
        if ending == Ending::Delivered {
            disk.bytes_read += attempt.bytes;
            disk.experts_from_model += u64::from(attempt.origin == Origin::Model && attempt.is_first_extent);
        }
        self.publish_rate(attempt.disk, &disk.load);
    }

    fn directories_on(&self, disk: usize) -> impl Iterator<Item = usize> {
        (0..self.disk_of_directory.len()).filter(move |&index| self.disk_of_directory[index] == disk)
    }

    fn publish_rate(&self, disk: usize, load: &DiskLoad) {
        let rate = load.bytes_per_second().filter(|_| !load.is_hung()).unwrap_or(0.0);
        for index in self.directories_on(disk) {
            self.ssd.directories()[index].set_rate(rate as u64);
        }
    }

    pub(super) fn experts_from_model(&self) -> u64 {
        self.disks.lock().iter().map(|disk| disk.experts_from_model).sum()
    }

    pub(super) fn stats(&self) -> Vec<DiskStats> {
        let disks = self.disks.lock().clone();
        let describe = |(index, disk): (usize, &Disk)| DiskStats {
            holds_model: self.disk_of_file.contains(&index),
            directories: self.directories_on(index).map(|at| self.ssd.directories()[at].directory_stats()).collect(),
            bytes_read: disk.bytes_read,
            reads: disk.reads,
            failed_reads: disk.failed_reads,
            abandoned_reads: disk.abandoned_reads,
            hung: disk.load.is_hung(),
            busy_seconds: disk.load.busy_seconds(),
            bytes_per_second: disk.load.bytes_per_second().unwrap_or(0.0),
        };
        disks.iter().enumerate().map(describe).collect()
    }
}
