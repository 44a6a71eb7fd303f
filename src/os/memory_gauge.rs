//! How much memory this process can still take without swapping or being killed.

use std::time::Duration;

#[cfg(target_os = "linux")]
use super::linux::SystemGauge;
#[cfg(not(target_os = "linux"))]
use super::memory::SystemGauge;

/// A virtual machine's balloon borrows free pages for up to 0.2 s at a time.
const LONGER_THAN_A_DIP: Duration = Duration::from_millis(300);

/// Cheap enough to read a hundred times a second, and a reading allocates nothing.
pub(crate) struct MemoryGauge {
    system: SystemGauge,
    /// Added to every reading, for a user who knows better than the OS.
    correction: i64,
}

impl MemoryGauge {
    pub(crate) fn new() -> Self {
        Self { system: SystemGauge::new(), correction: 0 }
    }

    /// Takes `available` for the truth now, and follows the OS's figure up and down from there.
    pub(crate) fn starting_at(available: u64) -> Self {
        let mut system = SystemGauge::new();
        let correction = available.min(i64::MAX as u64) as i64 - system.available(0) as i64;
        Self { system, correction }
    }

    pub(crate) fn available(&mut self) -> u64 {
        self.available_beside(0)
    }

    /// For an arena that has so much on offer. It would fill that again, so none of it is available, even if it was taken.
    pub(crate) fn available_beside(&mut self, offered_bytes: u64) -> u64 {
        self.system.available(offered_bytes).saturating_add_signed(self.correction)
    }

    pub(crate) fn total(&mut self) -> u64 {
        self.system.total()
    }

    /// Slower, and never caught in a dip.
    pub(crate) fn settled(&mut self) -> u64 {
        let first = self.available();
        std::thread::sleep(LONGER_THAN_A_DIP);
        first.max(self.available())
    }
}

/// Bytes that this process can still take without swapping or being killed.
pub fn available_memory() -> u64 {
    MemoryGauge::new().available()
}

/// The same, from two looks that no passing dip can both catch.
pub fn settled_available_memory() -> u64 {
    MemoryGauge::new().settled()
}

/// What a control group, or on Windows a fixed commit limit, still allows this process.
pub fn memory_headroom() -> Option<u64> {
    SystemGauge::new().headroom()
}

/// The machine's RAM, or a control group's limit if that is less.
pub fn total_memory() -> u64 {
    SystemGauge::new().total()
}

/// Only Linux's swap is known.
#[cfg(not(target_os = "linux"))]
pub fn swap_advice() -> Option<String> {
    None
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn swapped_bytes() -> u64 {
    0
}
