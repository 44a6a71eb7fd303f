//! Moves experts from RAM to the SSD tier, on a thread of its own. Decode never waits for it.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use super::tiers::Tiers;
use crate::cache::Key;
use crate::tier::ram::WriteBack;
use crate::tier::ssd::{Eviction, RamCopies, SsdWriter};

/// Writes what RAM queues until it is closed, and then parks what it holds.
pub(super) fn run(tiers: &Tiers, mut writer: SsdWriter, park_timeout: Option<Duration>) {
    let write_backs = tiers.ram.write_backs();
    while let Some(expert) = write_backs.wait_for_next() {
        let ram_copies = if expert.is_evicted() { RamCopies::Redundant } else { RamCopies::Kept };
        write(tiers, &mut writer, &expert, ram_copies);
    }
    let closed = Instant::now();
    let has_time = || park_timeout.is_none_or(|timeout| closed.elapsed() < timeout);
    let unsaved = unsaved_hottest_first(tiers);
    for (parked, &key) in unsaved.iter().enumerate() {
        if !has_time() {
            tiers.log.info(&format!("the time for parking is up, after the hottest {parked} of {}", unsaved.len()));
            return;
        }
        if let Some(expert) = write_backs.resident(key) {
            write(tiers, &mut writer, &expert, RamCopies::Kept);
        }
    }
    // These were evicted, so they are the coldest.
    while has_time() {
        let Some(expert) = write_backs.next_queued() else { return };
        write(tiers, &mut writer, &expert, RamCopies::Kept);
    }
}

fn unsaved_hottest_first(tiers: &Tiers) -> Vec<Key> {
    let is_saved = |key| tiers.ssd.as_ref().is_some_and(|ssd| ssd.resident().contains(key));
    let mut unsaved: Vec<Key> = tiers.ram.resident().iter().filter(|&key| !is_saved(key)).collect();
    unsaved.sort_by_cached_key(|&key| Reverse(tiers.usage.heat(key)));
    if !unsaved.is_empty() {
        tiers.log.info(&format!("parking up to {} experts in the SSD cache", unsaved.len()));
    }
    unsaved
}

fn write(tiers: &Tiers, writer: &mut SsdWriter, expert: &WriteBack, ram_copies: RamCopies) {
    let eviction = Eviction { usage: &tiers.usage, in_ram: tiers.ram.resident(), ram_copies };
    writer.store(expert.key(), expert.bytes(), Some(&eviction));
}
