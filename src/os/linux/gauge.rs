//! The least of what the machine and this process's limits have left.
//!
//! When memory is short this is read a hundred times a second, on a core that decode could use. Whichever of the two has
//! far more room cannot run out between two full readings, so only the other is read in between.

use std::path::Path;
use std::time::{Duration, Instant};

use super::cgroup::ControlGroups;
use super::data_limit::DataLimit;
use super::machine::Machine;
use crate::MIB;

const FULL_READING_INTERVAL: Duration = Duration::from_millis(100);
const FAR_MORE: u64 = 1024 * MIB;

pub(crate) struct SystemGauge {
    machine: Machine,
    groups: ControlGroups,
    data_limit: Option<DataLimit>,
    last_full_reading: Option<Instant>,
    on_machine: u64,
    in_groups: u64,
}

impl SystemGauge {
    pub(crate) fn new() -> Self {
        Self {
            machine: Machine::new(Path::new("/proc")),
            groups: ControlGroups::new(Path::new("/proc/self/cgroup"), Path::new("/sys/fs/cgroup")),
            data_limit: DataLimit::new(Path::new("/proc/self")),
            last_full_reading: None,
            on_machine: 0,
            in_groups: 0,
        }
    }

    pub(crate) fn total(&mut self) -> u64 {
        self.groups.follow_any_move();
        self.machine.total().min(self.groups.limit().unwrap_or(u64::MAX))
    }

    pub(crate) fn headroom(&mut self) -> Option<u64> {
        self.groups.follow_any_move();
        self.groups.headroom()
    }

    pub(crate) fn available(&mut self) -> u64 {
        let is_full = self.last_full_reading.is_none_or(|last| last.elapsed() >= FULL_READING_INTERVAL);
        if is_full {
            self.last_full_reading = Some(Instant::now());
            self.groups.follow_any_move();
        }
        if is_full || self.in_groups < self.on_machine.saturating_add(FAR_MORE) {
            self.in_groups = self.groups.headroom().unwrap_or(u64::MAX);
        }
        if is_full || self.on_machine < self.in_groups.saturating_add(FAR_MORE) {
            self.on_machine = self.machine.reported() + self.machine.unreported();
        }
        let under_data_limit = self.data_limit.as_mut().map_or(u64::MAX, DataLimit::headroom);
        self.on_machine.min(self.in_groups).min(under_data_limit)
    }
}
