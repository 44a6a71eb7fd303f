//! The free pages that Linux keeps for each CPU, and leaves out of `MemAvailable`. For some seconds after a large
//! process ends, as when a server is restarted, they come to hundreds of MiB.

pub(super) fn bytes() -> u64 {
    std::fs::read_to_string("/proc/zoneinfo").map_or(0, |zones| pages_in(&zones) * super::memory::page_bytes() as u64)
}

fn pages_in(zones: &str) -> u64 {
    zones.lines().filter_map(|line| line.trim_start().strip_prefix("count:")?.trim().parse::<u64>().ok()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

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
        assert_eq!(pages_in(zones), 16_307);
    }
}
