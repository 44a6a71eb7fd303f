//! The machine's own memory.

use std::path::Path;

use super::kernel_file::{KernelFile, sum_of};
use crate::os::memory::page_bytes;

const EVICTABLE_ARC: [&str; 4] =
    ["mru_evictable_data", "mru_evictable_metadata", "mfu_evictable_data", "mfu_evictable_metadata"];

pub(super) struct Machine {
    meminfo: KernelFile,
    zoneinfo: KernelFile,
    arcstats: KernelFile,
}

impl Machine {
    pub(super) fn new(proc: &Path) -> Self {
        Self {
            meminfo: KernelFile::open(&proc.join("meminfo")),
            zoneinfo: KernelFile::open(&proc.join("zoneinfo")),
            arcstats: KernelFile::open(&proc.join("spl/kstat/zfs/arcstats")),
        }
    }

    pub(super) fn total(&mut self) -> u64 {
        sum_of(self.meminfo.read(), &["MemTotal:"], 1) * 1024
    }

    pub(super) fn reported(&mut self) -> u64 {
        sum_of(self.meminfo.read(), &["MemAvailable:"], 1) * 1024
    }

    /// What can be had too, and `MemAvailable` leaves out.
    pub(super) fn unreported(&mut self) -> u64 {
        self.per_cpu_free_bytes() + self.evictable_arc_bytes()
    }

    /// Freed pages go to these lists first. After a shrink or a restart they come to hundreds of MiB.
    fn per_cpu_free_bytes(&mut self) -> u64 {
        sum_of(self.zoneinfo.read(), &["count:"], 1) * page_bytes() as u64
    }

    /// ZFS gives its cache back under pressure as the page cache does, down to `c_min`.
    fn evictable_arc_bytes(&mut self) -> u64 {
        let text = self.arcstats.read();
        let above_its_least = sum_of(text, &["size"], 2).saturating_sub(sum_of(text, &["c_min"], 2));
        sum_of(text, &EVICTABLE_ARC, 2).min(above_its_least)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::linux::kernel_file::tree_of;

    #[test]
    fn every_cpu_of_every_zone_counts_and_no_limit_does() {
        let zones = "\
Node 0, zone    DMA32
  pages free     3976
  pagesets
    cpu: 0
              count: 7
              high:  1443
Node 0, zone   Normal
  pagesets
    cpu: 0
              count:    16000
              high_max: 337140
    cpu: 1
              count:    300
              batch:    63
";
        let proc = tree_of(&[("zoneinfo", zones), ("meminfo", "MemFree:  5 kB\nMemAvailable:    70 kB\n")]);
        let mut machine = Machine::new(proc.path());
        assert_eq!((machine.reported(), machine.unreported()), (70 << 10, 16_307 * page_bytes() as u64));
    }

    #[test]
    fn the_evictable_part_of_the_zfs_cache_counts_down_to_its_least_size() {
        for (least, expected) in [(100, 650), (600, 400), (2000, 0)] {
            let stats = format!(
                "9 1 0x01 147 39984 1 2\nname type data\nc_min 4 {least}\nsize 4 1000\nl2_size 4 7777\n\
                 mru_evictable_data 4 400\nmru_ghost_evictable_data 4 9000\nmfu_evictable_metadata 4 250\n"
            );
            let proc = tree_of(&[("spl/kstat/zfs/arcstats", &stats)]);
            assert_eq!(Machine::new(proc.path()).unreported(), expected);
        }
    }
}
