//! The tier's directories, taken together.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::placement::Place;
use super::tier::{SsdConfig, SsdTier};
use crate::cache::Key;
use crate::error::{Code, Error, Result};
use crate::source::Source;
use crate::telemetry::{Log, SsdStats};

/// The most directories that an SSD tier may be given.
pub const MAX_SSD_DIRECTORIES: usize = 8;

/// It is empty if there is no SSD tier. Questions about experts take no lock.
pub(crate) struct SsdSet {
    directories: Vec<Arc<SsdTier>>,
    /// By directory: the first that is on the same disk.
    first_on_disk: Vec<usize>,
}

fn without_repeats<'a>(configs: &'a [SsdConfig], log: &Log) -> Vec<&'a SsdConfig> {
    let mut seen: Vec<PathBuf> = Vec::new();
    let mut distinct = Vec::new();
    for config in configs {
        // It must exist to be resolved. If it cannot be made, its writer tells the user.
        let _ = fs::create_dir_all(&config.directory);
        let resolved = config.directory.canonicalize().unwrap_or_else(|_| config.directory.clone());
        if seen.contains(&resolved) {
            log.warn(&format!("the SSD directory {} was given twice, and is used once", config.directory.display()));
            continue;
        }
        seen.push(resolved);
        distinct.push(config);
    }
    distinct
}

impl SsdSet {
    pub(crate) fn open(configs: &[SsdConfig], source: &Arc<Source>, log: &Log) -> Result<Self> {
        if configs.len() > MAX_SSD_DIRECTORIES {
            let message = format!("{} SSD directories were given: the limit is {MAX_SSD_DIRECTORIES}", configs.len());
            return Err(Error::new(Code::Limit, message));
        }
        let mut directories = Vec::new();
        for config in without_repeats(configs, log) {
            directories.push(SsdTier::open(config, source, log)?);
        }
        let first_with = |(index, directory): (usize, &Arc<SsdTier>)| {
            directories.iter().position(|other| other.disk() == directory.disk()).unwrap_or(index)
        };
        Ok(Self { first_on_disk: directories.iter().enumerate().map(first_with).collect(), directories })
    }

    pub(crate) fn directories(&self) -> &[Arc<SsdTier>] {
        &self.directories
    }

    pub(crate) fn holders(&self, key: Key) -> impl Iterator<Item = usize> {
        (0..self.directories.len()).filter(move |&index| self.directories[index].present.contains(key))
    }

    pub(crate) fn contains(&self, key: Key) -> bool {
        self.holders(key).next().is_some()
    }

    fn place(&self, index: usize) -> Place {
        let directory = &self.directories[index];
        Place {
            disk: self.first_on_disk[index],
            is_full: directory.is_full(),
            bytes_per_second: directory.bytes_per_second.load(Relaxed),
        }
    }

    /// The directories in `taking` are about to have the expert.
    pub(crate) fn wants(&self, index: usize, key: Key, taking: &[usize]) -> bool {
        let has_writer = self.directories[index].has_writer.load(Relaxed);
        let holders = self.holders(key).chain(taking.iter().copied());
        has_writer && self.place(index).wants(holders.map(|holder| self.place(holder)))
    }

    pub(crate) fn is_wanted(&self, key: Key) -> bool {
        (0..self.directories.len()).any(|index| self.wants(index, key, &[]))
    }

    /// Whether another directory has a copy that is about as quick to read as this one's.
    pub(crate) fn has_twin(&self, index: usize, key: Key) -> bool {
        let place = self.place(index);
        self.holders(key).any(|holder| holder != index && place.is_matched_by(self.place(holder)))
    }

    pub(crate) fn writes(&self) -> u64 {
        self.directories.iter().map(|directory| directory.counters().writes).sum()
    }

    pub(crate) fn bytes_read(&self) -> u64 {
        self.directories.iter().map(|directory| directory.counters().bytes_read).sum()
    }

    /// The sum over the directories, in which an expert is resident once.
    pub(crate) fn stats(&self) -> Option<SsdStats> {
        let first = self.directories.first()?;
        let mut total = *first.counters();
        for directory in &self.directories[1..] {
            total.add(&directory.counters());
        }
        let keys = 0..first.layout().keys.count() as Key;
        total.resident = keys.filter(|&key| self.contains(key)).count() as u64;
        Some(total)
    }
}
