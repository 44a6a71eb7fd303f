//! What the figures of macOS and Windows mean, apart from the calls that fetch them, so that any system can test it.

/// From `vm_statistics64`, in bytes.
#[cfg(any(target_os = "macos", test))]
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct MacMemory {
    pub total: u64,
    pub wired: u64,
    pub compressor: u64,
    /// Programs' own pages, as opposed to files'.
    pub internal: u64,
    pub purgeable: u64,
}

#[cfg(any(target_os = "macos", test))]
impl MacMemory {
    /// Free and file-backed pages. `sysinfo` either subtracts the compressor from those, or counts programs' live pages.
    fn available(&self) -> u64 {
        self.total.saturating_sub(self.wired + self.compressor + self.internal.saturating_sub(self.purgeable))
    }
}

/// macOS gives all programs a few fresh answers a second between them, and otherwise repeats its last.
#[cfg(any(target_os = "macos", test))]
#[derive(Default)]
pub(super) struct MacFigures {
    /// The last answer that differed, and this process's footprint when it came.
    latest: Option<(MacMemory, u64)>,
}

#[cfg(any(target_os = "macos", test))]
impl MacFigures {
    /// A repeated answer is corrected by what this process has taken or given back since.
    pub(super) fn available(&mut self, answer: MacMemory, footprint: u64) -> u64 {
        self.latest.take_if(|(latest, _)| *latest != answer);
        let (_, footprint_then) = *self.latest.get_or_insert((answer, footprint));
        (answer.available() + footprint_then).saturating_sub(footprint)
    }
}

/// In bytes.
#[cfg(any(windows, test))]
pub(super) struct WindowsCommit {
    pub physical_total: u64,
    pub system_limit: u64,
    /// The system's, or a job's if that is lower.
    pub process_limit: u64,
    pub process_available: u64,
}

#[cfg(any(windows, test))]
impl WindowsCommit {
    /// `None` if the limit is soft, as a page file grows on demand. Where it cannot, a commit fails, and harms no one.
    pub(super) fn headroom(&self) -> Option<u64> {
        let has_no_page_file = self.system_limit <= self.physical_total;
        let is_in_a_limited_job = self.process_limit < self.system_limit;
        (has_no_page_file || is_in_a_limited_job).then_some(self.process_available)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mac_with_a_large_compressor_still_has_its_file_cache() {
        assert_eq!(MacMemory { total: 64, wired: 5, compressor: 20, internal: 25, purgeable: 1 }.available(), 15);
    }

    #[test]
    fn a_macs_stale_answer_does_not_report_one_shortage_twice() {
        let answer = |internal| MacMemory { total: 64, wired: 0, compressor: 0, internal, purgeable: 0 };
        let mut figures = MacFigures::default();
        let looks = [(60, 30), (60, 22), (60, 25), (50, 25), (50, 25)];
        assert_eq!(
            looks.map(|(internal, footprint)| figures.available(answer(internal), footprint)),
            [4, 12, 9, 14, 14]
        );
    }

    #[test]
    fn a_commit_limit_binds_only_if_it_cannot_grow() {
        let headroom = |system_limit, process_limit| {
            WindowsCommit { physical_total: 32, system_limit, process_limit, process_available: 3 }.headroom()
        };
        assert_eq!((headroom(36, 36), headroom(32, 32), headroom(36, 8)), (None, Some(3), Some(3)));
    }
}
