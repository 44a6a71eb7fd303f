//! Which of several directories should take an expert. Pure.
//!
//! A second copy gives a read a choice of disks, so it is made while there is room. Once a directory is full, an expert
//! that no other has is worth more.

/// A disk counts as a match for one that is up to so many times as fast.
const MATCHING_RATIO: u64 = 2;

#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    /// Equal for directories that share one.
    pub disk: usize,
    pub is_full: bool,
    /// Zero if it has not been measured, or hangs.
    pub bytes_per_second: u64,
}

impl Place {
    /// Whether a copy here adds little to one at `other`.
    pub(super) fn is_matched_by(self, other: Self) -> bool {
        other.bytes_per_second.saturating_mul(MATCHING_RATIO) >= self.bytes_per_second
    }

    /// For an expert that is at `holders`, which may include this place.
    pub(super) fn wants(self, mut holders: impl Iterator<Item = Self>) -> bool {
        !holders.any(|holder| holder.disk == self.disk || (self.is_full && self.is_matched_by(holder)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_copy_needs_another_disk_and_either_room_or_a_slow_first_copy() {
        let roomy = Place { disk: 0, is_full: false, bytes_per_second: 100 };
        let full = Place { is_full: true, ..roomy };
        let alike = Place { disk: 1, is_full: false, bytes_per_second: 80 };
        let slow = Place { bytes_per_second: 17, ..alike };
        let wanted = |holders: &[Place]| [roomy, full].map(|place| place.wants(holders.iter().copied()));
        assert_eq!(wanted(&[]), [true, true]);
        assert_eq!(wanted(&[roomy]), [false, false]);
        assert_eq!(wanted(&[alike]), [true, false]);
        assert_eq!(wanted(&[slow]), [true, true]);
        assert_eq!(wanted(&[slow, alike]), [true, false]);
    }
}
