//! Which disk will bring a read soonest, from each one's measured rate and the bytes that it has yet to bring.
//!
//! Pure: times are seconds on the caller's clock.

/// A measurement's weight falls by a factor of e in this time.
const MEMORY_SECONDS: f64 = 10.0;
/// However long ago it was made, one read does not outweigh all that went before.
const LEAST_KEPT: f64 = 0.5;
/// A disk that is passed over is tried again after so many times what its last read took. So finding out whether it
/// has become faster takes about one part in so many of the time.
const TRIAL_SPACING: f64 = 200.0;
const LONGEST_BETWEEN_TRIALS: f64 = 60.0;
/// A hang counts for no more than this, or a disk that has come back would be shunned for long after.
const LONGEST_HANG_COUNTED: f64 = 2.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Delivered,
    Failed,
    /// It had been given up for hung, and has come back.
    Late,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct DiskLoad {
    bytes_in_flight: u64,
    /// Reads that were given up, and have not come back.
    hung_reads: u32,
    recent_bytes: f64,
    /// Time with a read in flight. Reads that overlap share it, so the rate does not depend on the queue's length.
    recent_seconds: f64,
    busy_seconds: f64,
    /// When a read last ended, or the disk last stopped being idle.
    last_progress: f64,
    last_measured: f64,
    next_trial: f64,
}

impl DiskLoad {
    pub(crate) fn begin(&mut self, bytes: u64, now: f64) {
        if self.bytes_in_flight == 0 {
            self.last_progress = now;
        }
        self.bytes_in_flight += bytes;
    }

    /// For a read in flight, which must then end as `Late`.
    pub(crate) fn give_up(&mut self) {
        self.hung_reads += 1;
    }

    pub(crate) fn end(&mut self, bytes: u64, began: f64, now: f64, ending: Ending) {
        let mut busy = now - self.last_progress;
        self.busy_seconds += busy;
        if ending == Ending::Late {
            self.hung_reads -= 1;
            busy = busy.min(LONGEST_HANG_COUNTED);
        }
        let kept = ((self.last_measured - now) / MEMORY_SECONDS).exp().max(LEAST_KEPT);
        let delivered = if ending == Ending::Delivered { bytes } else { 0 };
        self.recent_bytes = self.recent_bytes * kept + delivered as f64;
        self.recent_seconds = self.recent_seconds * kept + busy;
        self.bytes_in_flight -= bytes;
        self.last_progress = now;
        self.last_measured = now;
        self.next_trial = now + ((now - began) * TRIAL_SPACING).min(LONGEST_BETWEEN_TRIALS);
    }

    /// `None` until it has delivered something.
    pub(crate) fn bytes_per_second(&self) -> Option<f64> {
        (self.recent_bytes > 0.0 && self.recent_seconds > 0.0).then(|| self.recent_bytes / self.recent_seconds)
    }

    pub(crate) fn busy_seconds(&self) -> f64 {
        self.busy_seconds
    }

    pub(crate) fn is_hung(&self) -> bool {
        self.hung_reads > 0
    }

    /// How long a read of `bytes` would take, if it began now.
    pub(crate) fn expected_seconds(&self, bytes: u64, now: f64) -> Option<f64> {
        let rate = self.bytes_per_second()?;
        let queued = self.bytes_in_flight as f64 / rate;
        // A disk that has been silent for longer than its queue should take may well stay so as long again.
        let silent = if self.bytes_in_flight > 0 { now - self.last_progress } else { 0.0 };
        Some(queued.max(silent) + bytes as f64 / rate)
    }

    fn is_due_a_trial(&self, now: f64) -> bool {
        self.bytes_in_flight == 0 && now >= self.next_trial
    }

    /// The least is the best. Disks that have not been measured come last, and share the reads evenly.
    fn rank(&self, bytes: u64, now: f64) -> (f64, u64) {
        let seconds = if self.is_due_a_trial(now) { Some(0.0) } else { self.expected_seconds(bytes, now) };
        (seconds.unwrap_or(f64::INFINITY), self.bytes_in_flight)
    }
}

/// The copy to read. Of those that share a disk it is the first. `None` if every disk is hung.
pub(crate) fn soonest<'a, C>(copies: impl Iterator<Item = (C, &'a DiskLoad)>, bytes: u64, now: f64) -> Option<C> {
    let ranked = copies.filter(|(_, disk)| !disk.is_hung()).map(|(copy, disk)| (copy, disk.rank(bytes, now)));
    let best = ranked.min_by(|(_, a), (_, b)| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
    best.map(|(copy, _)| copy)
}

#[cfg(test)]
mod tests {
    use super::*;

    const READ: u64 = 500_000;

    /// Disks that serve one read at a time, and a host that waits for each batch of reads.
    struct Simulation {
        megabytes_per_second: Vec<f64>,
        loads: Vec<DiskLoad>,
        now: f64,
    }

    impl Simulation {
        fn new(megabytes_per_second: &[f64]) -> Self {
            let loads = vec![DiskLoad::default(); megabytes_per_second.len()];
            Self { megabytes_per_second: megabytes_per_second.to_vec(), loads, now: 0.0 }
        }

        fn choose(&self) -> Option<usize> {
            soonest(self.loads.iter().enumerate(), READ, self.now)
        }

        fn batch(&mut self, reads: u32) {
            let began = self.now;
            let mut queues = vec![0; self.loads.len()];
            for _ in 0..reads {
                let disk = self.choose().unwrap();
                self.loads[disk].begin(READ, began);
                queues[disk] += 1;
            }
            for (disk, queued) in queues.into_iter().enumerate() {
                for place in 1..=queued {
                    let ended = began + (place * READ) as f64 / self.megabytes_per_second[disk] / 1e6;
                    self.loads[disk].end(READ, began, ended, Ending::Delivered);
                    self.now = self.now.max(ended);
                }
            }
        }

        /// In MB/s.
        fn run(&mut self, reads_in_a_batch: u32, seconds: f64) -> f64 {
            let started = self.now;
            let mut bytes = 0;
            while self.now < started + seconds {
                self.batch(reads_in_a_batch);
                bytes += u64::from(reads_in_a_batch) * READ;
            }
            bytes as f64 / (self.now - started) / 1e6
        }
    }

    #[test]
    fn rates_add_up() {
        assert!(Simulation::new(&[100.0, 100.0]).run(8, 30.0) > 199.0);
        assert!(Simulation::new(&[80.0, 120.0]).run(10, 30.0) > 199.0);
        assert!(Simulation::new(&[100.0, 300.0, 200.0]).run(12, 30.0) > 595.0);
    }

    #[test]
    fn a_slow_disk_costs_under_one_percent_wherever_it_is_listed() {
        for reads in [1, 2, 5, 8, 12] {
            let without = Simulation::new(&[100.0, 100.0]).run(reads, 60.0);
            for rates in [[17.0, 100.0, 100.0], [100.0, 100.0, 17.0], [100.0, 2.0, 100.0]] {
                let mut with = Simulation::new(&rates);
                with.batch(reads);
                assert!(with.run(reads, 200.0) > 0.99 * without, "{rates:?}, {reads} reads");
            }
        }
    }

    #[test]
    fn a_change_of_speed_is_followed_both_ways() {
        let mut disks = Simulation::new(&[100.0, 10.0]);
        disks.run(2, 30.0);
        disks.megabytes_per_second[1] = 100.0;
        disks.run(2, 60.0);
        assert!(disks.run(2, 10.0) > 195.0);
        disks.megabytes_per_second[1] = 10.0;
        disks.run(2, 5.0);
        assert!(disks.run(2, 60.0) > 95.0);
    }

    #[test]
    fn copies_on_one_disk_are_not_spread_over() {
        let mut disk = DiskLoad::default();
        for _ in 0..3 {
            assert_eq!(soonest([("tier", &disk), ("model", &disk)].into_iter(), READ, 0.0), Some("tier"));
            disk.begin(READ, 0.0);
        }
    }

    #[test]
    fn a_silent_disk_is_avoided_and_a_hung_one_is_never_chosen() {
        let mut disks = Simulation::new(&[1000.0, 100.0]);
        disks.batch(2);
        let began = disks.now;
        disks.loads[0].begin(READ, began);
        assert_eq!(disks.choose(), Some(0));
        disks.now += 0.01;
        assert_eq!(disks.choose(), Some(1));
        disks.loads[0].give_up();
        disks.now += 3600.0;
        assert_eq!(soonest([(0, &disks.loads[0])].into_iter(), READ, disks.now), None);
        disks.loads[0].end(READ, began, disks.now, Ending::Late);
        disks.run(11, 600.0);
        assert!(disks.run(11, 1.0) > 1000.0);
    }

    #[test]
    fn a_disk_that_only_fails_waits_for_its_next_trial() {
        let mut disks = Simulation::new(&[100.0, 100.0]);
        disks.loads[0].begin(READ, 0.0);
        disks.loads[0].end(READ, 0.0, 0.1, Ending::Failed);
        disks.now = 0.1;
        // Until the other has been measured, nothing says that it is the better.
        disks.batch(1);
        assert!(disks.run(4, 15.0) < 101.0);
        disks.run(4, 30.0);
        assert!(disks.run(4, 1.0) > 199.0);
    }
}
