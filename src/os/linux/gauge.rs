//! The least of what the machine and this process's control groups have left.

use std::path::Path;

use super::cgroup::ControlGroups;
use super::machine::Machine;

pub(crate) struct SystemGauge {
    machine: Machine,
    groups: ControlGroups,
}

impl SystemGauge {
    pub(crate) fn new() -> Self {
        Self {
            machine: Machine::new(Path::new("/proc")),
            groups: ControlGroups::new(Path::new("/proc/self/cgroup"), Path::new("/sys/fs/cgroup")),
        }
    }

    pub(crate) fn headroom(&mut self) -> Option<u64> {
        self.groups.headroom()
    }

    pub(crate) fn available(&mut self) -> u64 {
        let headroom = self.headroom().unwrap_or(u64::MAX);
        let reported = self.machine.reported();
        // The rest is slower to find, and can only add.
        if reported >= headroom { headroom } else { headroom.min(reported + self.machine.unreported()) }
    }
}
