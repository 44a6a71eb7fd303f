//! Governors on a simulated machine, whose clock ticks as fast as they ever look.

use std::time::Duration;

use crate::MIB;
use crate::sizing::elastic::{Governor, Observation, Resize, look_interval};

const TICK: Duration = Duration::from_millis(5);
const SMALLEST: u64 = 8;

struct Server {
    governor: Governor,
    mib: u64,
    ceiling: u64,
    is_busy: bool,
    last_worked: Duration,
    next_look: Duration,
    is_growing: bool,
    /// The times at which it began to shrink after having grown.
    reversals: Vec<Duration>,
}

/// Sizes are in MiB, and so is a slot.
struct Machine {
    mib: u64,
    time: Duration,
    servers: Vec<Server>,
}

impl Machine {
    fn new(mib: u64, sizes: &[u64], ceiling: u64) -> Self {
        let server = |&mib: &u64| Server {
            governor: Governor::new(MIB),
            mib,
            ceiling,
            is_busy: true,
            last_worked: Duration::ZERO,
            next_look: Duration::ZERO,
            is_growing: false,
            reversals: Vec::new(),
        };
        Self { mib, time: Duration::ZERO, servers: sizes.iter().map(server).collect() }
    }

    /// `neighbour` gives its size from the seconds since this call.
    fn run(&mut self, seconds: u64, mut neighbour: impl FnMut(f64) -> u64) {
        let started = self.time;
        while self.time < started + Duration::from_secs(seconds) {
            self.time += TICK;
            let others = neighbour((self.time - started).as_secs_f64());
            for index in 0..self.servers.len() {
                let used = others + self.sizes().iter().sum::<u64>();
                let available = self.mib.checked_sub(used).expect("out of memory") * MIB;
                self.servers[index].look(self.time, available);
            }
        }
    }

    fn sizes(&self) -> Vec<u64> {
        self.servers.iter().map(|server| server.mib).collect()
    }
}

impl Server {
    fn look(&mut self, time: Duration, available: u64) {
        if time < self.next_look {
            return;
        }
        self.next_look = time + look_interval(available);
        if self.is_busy {
            self.last_worked = time;
        }
        let before = self.mib;
        let seen = Observation { time, available, arena_bytes: self.mib * MIB, idle_for: time - self.last_worked };
        match self.governor.decide(seen) {
            Resize::Keep => {}
            Resize::Shrink(bytes) => self.mib = self.mib.saturating_sub(bytes.div_ceil(MIB)).max(SMALLEST),
            Resize::Grow(bytes) => self.mib = (self.mib + bytes / MIB).min(self.ceiling),
        }
        if self.mib > before {
            self.governor.note_growth(time);
            self.is_growing = true;
        } else if self.mib < before && self.is_growing {
            self.reversals.push(time);
            self.is_growing = false;
        }
    }
}

#[test]
fn with_no_pressure_nothing_changes() {
    let mut machine = Machine::new(800, &[500], 500);
    for is_busy in [true, false, true] {
        machine.servers[0].is_busy = is_busy;
        machine.run(60, |_| 150);
        assert_eq!(machine.sizes(), [500]);
    }
    assert!(machine.servers[0].reversals.is_empty());
}

#[test]
fn it_gives_way_to_a_fast_neighbour_and_then_regrows_slowly() {
    for mib in [700, 8_000, 200_000] {
        let start = mib * 6 / 7;
        let mut machine = Machine::new(mib, &[start], start);
        machine.run(mib / 2000 + 2, |seconds| ((seconds * 2000.0) as u64).min(mib - 40));
        assert_eq!(machine.sizes(), [SMALLEST]);
        machine.run(2, |_| 0);
        assert_eq!(machine.sizes(), [SMALLEST], "it grew before a calm spell");
        machine.run(5, |_| 0);
        assert!((24..100).contains(&machine.sizes()[0]));
        machine.run(200, |_| 0);
        assert_eq!(machine.sizes(), [start]);
    }
}

#[test]
fn a_noisy_neighbour_does_not_move_it_to_and_fro() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut machine = Machine::new(800, &[300], 1200);
    machine.run(3600, |_| 300 + random.u64(0..4));
    assert!(machine.servers[0].reversals.is_empty());
}

#[test]
fn a_neighbour_that_comes_and_goes_is_followed_only_a_few_times() {
    for period in [4.0, 20.0, 90.0, 280.0] {
        let mut machine = Machine::new(800, &[600], 600);
        machine.run(7200, |seconds| {
            let phase = seconds % period;
            if phase < period / 2.0 { ((phase * 500.0) as u64).min(400) } else { 0 }
        });
        let reversals = &machine.servers[0].reversals;
        assert!(reversals.len() <= 7, "period {period}: {reversals:?}");
        assert!(reversals.iter().all(|time| time.as_secs_f64() < 8.0 * period), "period {period}: {reversals:?}");
    }
}

#[test]
fn two_servers_settle_into_shares_and_a_busy_one_gains_on_an_idle_one() {
    for mib in [500, 6_000, 100_000] {
        let mut machine = Machine::new(mib, &[mib * 8 / 10, SMALLEST], mib);
        machine.run(600, |_| 0);
        let settled = machine.sizes();
        assert!(settled[1] > settled[0] * 6 / 10 && settled[0] >= settled[1], "{settled:?}");
        assert!(machine.servers.iter().all(|server| server.reversals.len() <= 1));
        machine.run(600, |_| 0);
        assert_eq!(machine.sizes(), settled);

        machine.servers[0].is_busy = false;
        machine.run(600, |_| 0);
        let sizes = machine.sizes();
        assert!(sizes[1] > 2 * sizes[0], "{sizes:?}");

        machine.servers[0].is_busy = true;
        machine.servers[1].is_busy = false;
        machine.run(600, |_| 0);
        let sizes = machine.sizes();
        assert!(sizes[0] > 2 * sizes[1], "{sizes:?}");
    }
}

#[test]
fn a_server_with_no_rival_loses_little_by_resting() {
    let mut machine = Machine::new(8000, &[7000], 20_000);
    machine.run(60, |_| 0);
    let busy = machine.sizes()[0];
    machine.servers[0].is_busy = false;
    machine.run(3600, |_| 0);
    assert!((busy * 98 / 100..busy).contains(&machine.sizes()[0]));
}
