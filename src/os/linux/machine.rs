//! The machine's own memory.

use std::path::Path;

use super::kernel_file::{KernelFile, sum_of};
use super::room::Room;
use crate::os::memory::page_bytes;

const EVICTABLE_ARC: [&str; 4] =
    ["mru_evictable_data", "mru_evictable_metadata", "mfu_evictable_data", "mfu_evictable_metadata"];

pub(super) struct Machine {
    meminfo: KernelFile,
    zoneinfo: KernelFile,
    arcstats: KernelFile,
    /// LXC mounts a container's own figures over `meminfo`. The other two files are then still the host's.
    is_container: bool,
}

impl Machine {
    pub(super) fn new(proc: &Path) -> Self {
        let mounts = std::fs::read_to_string(proc.join("self/mountinfo")).unwrap_or_default();
        Self {
            meminfo: KernelFile::open(&proc.join("meminfo")),
            zoneinfo: KernelFile::open(&proc.join("zoneinfo")),
            arcstats: KernelFile::open(&proc.join("spl/kstat/zfs/arcstats")),
            is_container: mounts.lines().any(|mount| mount.split(' ').nth(4) == Some("/proc/meminfo")),
        }
    }

    pub(super) fn total(&mut self) -> u64 {
        sum_of(self.meminfo.read(), &["MemTotal:"], 1) * 1024
    }

    pub(super) fn has_swap(&mut self) -> bool {
        sum_of(self.meminfo.read(), &["SwapTotal:"], 1) > 0
    }

    pub(super) fn room(&mut self) -> Room {
        let meminfo = self.meminfo.read();
        let bytes = |names: &[&str]| sum_of(meminfo, names, 1) * 1024;
        let listed = bytes(&["Active(file):", "Inactive(file):"]);
        let page_cache = listed.min(bytes(&["Buffers:", "Cached:"]).saturating_sub(bytes(&["Shmem:"])));
        let on_offer = listed - page_cache;
        if self.is_container {
            return Room { bytes: bytes(&["MemFree:"]) + page_cache, on_offer };
        }
        let reported = bytes(&["MemAvailable:"]);

        let zones = self.zoneinfo.read();
        // `MemAvailable` counts the file lists less this watermark, or less half of them.
        let watermark = sum_of(zones, &["low"], 1) * page_bytes() as u64;
        let counted = |file_bytes: u64| file_bytes - watermark.min(file_bytes / 2);
        let counted_offers = counted(listed) - counted(page_cache);
        // Freed pages go to each CPU's list first. After a shrink or a restart they come to hundreds of MiB.
        let per_cpu_free = sum_of(zones, &["count:"], 1) * page_bytes() as u64;
        Room { bytes: reported.saturating_sub(counted_offers) + per_cpu_free + self.evictable_arc_bytes(), on_offer }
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
        assert_eq!(Machine::new(proc.path()).room().bytes, (70 << 10) + 16_307 * page_bytes() as u64);
    }

    #[test]
    fn an_offer_changes_nothing_though_the_system_counts_it_as_available() {
        let zones = format!("Node 0, zone Normal\n  pages free 9\n        low {}\n", (256 << 10) / page_bytes());
        let room = |available: u64, inactive: u64| {
            let meminfo = format!(
                "MemAvailable: {available} kB\nCached: 130 kB\nShmem: 30 kB\nActive(file): 60 kB\nInactive(file): {inactive} kB\n"
            );
            Machine::new(tree_of(&[("zoneinfo", &zones), ("meminfo", &meminfo)]).path()).room()
        };
        assert_eq!(room(550, 40), Room { bytes: 550 << 10, on_offer: 0 });
        assert_eq!(room(500 + 4100 - 256, 4040), Room { bytes: 550 << 10, on_offer: 4000 << 10 });
    }

    #[test]
    fn a_container_has_no_share_in_the_hosts_zfs_cache_or_free_lists() {
        let proc = tree_of(&[
            ("self/mountinfo", "7 5 0:4 /proc/meminfo /proc/meminfo rw,nosuid - fuse.lxcfs lxcfs rw\n"),
            ("meminfo", "MemFree: 50 kB\nMemAvailable: 70 kB\nCached: 20 kB\nInactive(file): 20 kB\n"),
            ("zoneinfo", "count: 9000\n"),
            ("spl/kstat/zfs/arcstats", "size 4 7000000\nmru_evictable_data 4 6000000\n"),
        ]);
        assert_eq!(Machine::new(proc.path()).room().bytes, 70 << 10);
    }

    #[test]
    fn the_evictable_part_of_the_zfs_cache_counts_down_to_its_least_size() {
        for (least, expected) in [(100, 650), (600, 400), (2000, 0)] {
            let stats = format!(
                "9 1 0x01 147 39984 1 2\nname type data\nc_min 4 {least}\nsize 4 1000\nl2_size 4 7777\n\
                 mru_evictable_data 4 400\nmru_ghost_evictable_data 4 9000\nmfu_evictable_metadata 4 250\n"
            );
            let proc = tree_of(&[("spl/kstat/zfs/arcstats", &stats)]);
            assert_eq!(Machine::new(proc.path()).room().bytes, expected);
        }
    }
}
