//! The least of what the machine and this process's limits have left.
//!
//! When memory is short this is read a hundred times a second, on a core that decode could use. Whichever of the two has
//! far more room cannot run out between two full readings, so only the other is read in between.

use std::path::Path;
use std::time::{Duration, Instant};

use super::cgroup::ControlGroups;
use super::data_limit::DataLimit;
use super::kernel_file::{KernelFile, sum_of};
use super::machine::Machine;
use crate::MIB;

const FULL_READING_INTERVAL: Duration = Duration::from_millis(100);
const FAR_MORE: u64 = 1024 * MIB;

pub(crate) struct SystemGauge {
    machine: Machine,
    groups: ControlGroups,
    data_limit: Option<DataLimit>,
    status: KernelFile,
    last_full_reading: Option<Instant>,
    on_machine: u64,
    in_groups: u64,
    swapped_bytes: u64,
}

pub(super) fn swapped_in(status: &str) -> u64 {
    sum_of(status, &["VmSwap:"], 1) * 1024
}

impl SystemGauge {
    pub(crate) fn new() -> Self {
        Self {
            machine: Machine::new(Path::new("/proc")),
            groups: ControlGroups::new(Path::new("/proc/self/cgroup"), Path::new("/sys/fs/cgroup")),
            data_limit: DataLimit::new(Path::new("/proc/self")),
            status: KernelFile::open(Path::new("/proc/self/status")),
            last_full_reading: None,
            on_machine: 0,
            in_groups: 0,
            swapped_bytes: 0,
        }
    }

    pub(crate) fn total(&mut self) -> u64 {
        self.groups.follow_any_move();
        self.machine.total().min(self.groups.limit().unwrap_or(u64::MAX))
    }

    pub(crate) fn headroom(&mut self) -> Option<u64> {
        self.groups.follow_any_move();
        self.groups.headroom(0)
    }

    pub(super) fn can_swap(&mut self) -> bool {
        self.groups.follow_any_move();
        self.machine.has_swap() && self.groups.allow_swap()
    }

    pub(crate) fn available(&mut self, offered_bytes: u64) -> u64 {
        let is_full = self.last_full_reading.is_none_or(|last| last.elapsed() >= FULL_READING_INTERVAL);
        if is_full {
            self.last_full_reading = Some(Instant::now());
            self.groups.follow_any_move();
            self.swapped_bytes = swapped_in(self.status.read());
        }
        if is_full || self.in_groups < self.on_machine.saturating_add(FAR_MORE) {
            self.in_groups = self.groups.headroom(offered_bytes).unwrap_or(u64::MAX);
        }
        if is_full || self.on_machine < self.in_groups.saturating_add(FAR_MORE) {
            self.on_machine = self.machine.room().beside(offered_bytes);
        }
        let under_data_limit = self.data_limit.as_mut().map_or(u64::MAX, DataLimit::headroom);
        // What has gone to swap will be wanted again, so the memory that it left is not free.
        let in_ram = self.on_machine.min(self.in_groups).saturating_sub(self.swapped_bytes);
        in_ram.min(under_data_limit)
    }
}
