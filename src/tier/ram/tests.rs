//! Two threads and a reader over one or two slots, in every interleaving with up to two or three preemptions. loom reports any
//! access to a slot that is not ordered with the last write to it, and any lost wake-up.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use loom::cell::UnsafeCell;

use super::{PrefetchHint, RamConfig, RamSize, RamTier, ReadAhead, WriteBackConfig, WriteBackMode};
use crate::cache::ExtentSet;
use crate::cache::layout::Layout;
use crate::os::SECTOR;
use crate::sizing::pools;
use crate::{Code, Error, Layer, Part, PolicyKind};

const EXPERTS: u32 = 4;
const BYTES: u64 = SECTOR as u64;

struct World {
    ram: RamTier,
    /// Stands for each slot's bytes, so that loom sees them touched.
    slots: Vec<UnsafeCell<()>>,
    reads: AtomicU32,
}

impl World {
    fn new(slots: u64, mode: Option<WriteBackMode>) -> Self {
        let part = Part { file: 0, offset: 0, stride: BYTES, bytes: BYTES };
        let layout = Layout::new(&[Layer { block: 0, experts: EXPERTS, top_k: 1, parts: vec![part] }], 1).unwrap();
        let config = RamConfig {
            size: RamSize::All,
            wants_lock: true,
            pools: pools::divide(&layout, slots * BYTES).unwrap(),
            policy: PolicyKind::Lru,
            stall_timeout: Duration::from_secs(3600),
            write_back: mode.map(|mode| WriteBackConfig { mode, is_wanted: Box::new(|_| true) }),
        };
        let ram = RamTier::new(Arc::new(layout), config).unwrap();
        Self { ram, slots: (0..slots).map(|_| UnsafeCell::new(())).collect(), reads: AtomicU32::new(0) }
    }

    fn cell_of(&self, bytes: &[u8]) -> &UnsafeCell<()> {
        &self.slots[(bytes.as_ptr().addr() - self.ram.slot_bounds()[0]) / SECTOR]
    }

    fn check(&self, bytes: &[u8], expert: u32) {
        self.cell_of(bytes).with(|_| assert_eq!(u32::from(bytes[0]), expert));
    }

    /// Returns whether the expert was lent.
    fn consume(&self, expert: u32) -> bool {
        let mut leases = self.ram.leases();
        leases.take(0, &mut vec![expert]).unwrap();
        leases.read(ExtentSet::only(0), ReadAhead::Nothing).unwrap();
        let Ok(bytes) = leases.wait(0, 0) else { return false };
        self.check(bytes, expert);
        true
    }

    fn read(&self, failures: u32) {
        let read = |key, _, buffer: &mut [u8]| {
            let fails = self.reads.fetch_add(1, Ordering::Relaxed) < failures;
            self.cell_of(buffer).with_mut(|_| buffer[0] = if fails { u8::MAX } else { key as u8 });
            if fails { Err(Error::new(Code::Io, "injected")) } else { Ok(()) }
        };
        self.ram.reader().run(read).unwrap();
    }
}

#[derive(Clone)]
struct Scenario {
    slots: u64,
    mode: Option<WriteBackMode>,
    failures: u32,
    preemptions: usize,
    /// Each returns whether it was served.
    threads: [fn(&World) -> bool; 2],
    /// It gets the number of threads that were served, and of reads.
    verdict: fn(usize, u32) -> bool,
}

const ONE_SLOT: Scenario = Scenario {
    slots: 1,
    mode: None,
    failures: 0,
    preemptions: 3,
    threads: [|world| world.consume(1), |world| world.consume(1)],
    verdict: |served, _| served == 2,
};

fn explore(scenario: Scenario) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(scenario.preemptions);
    builder.check(move || {
        let Scenario { slots, mode, failures, threads, verdict, .. } = scenario.clone();
        #[allow(clippy::arc_with_non_send_sync, reason = "loom's threads take turns on one real thread")]
        let world = Arc::new(World::new(slots, mode));
        let for_reader = world.clone();
        let reader = loom::thread::spawn(move || for_reader.read(failures));
        let for_other = world.clone();
        let other = loom::thread::spawn(move || threads[1](&for_other));
        let served = usize::from(threads[0](&world)) + usize::from(other.join().unwrap());
        world.ram.close();
        reader.join().unwrap();
        assert!(verdict(served, world.reads.load(Ordering::Relaxed)));
    });
}

#[test]
fn hand_off_overwrites_a_slot_only_after_its_reader_is_done() {
    let threads: [fn(&World) -> bool; 2] = [|world| world.consume(0), |world| world.consume(1)];
    explore(Scenario { threads, verdict: |served, reads| served == 2 && reads == 2, ..ONE_SLOT });
}

#[test]
fn hand_off_shares_one_read_between_concurrent_misses() {
    explore(Scenario { verdict: |served, reads| served == 2 && reads == 1, ..ONE_SLOT });
}

#[test]
fn hand_off_never_lends_a_failed_read() {
    explore(Scenario { failures: 1, verdict: |served, reads| (served > 0) == (reads == 2), ..ONE_SLOT });
}

#[test]
fn hand_off_shares_a_read_with_a_hint_that_is_held_and_dropped() {
    let hint = |world: &World| {
        world.ram.hint(&mut [PrefetchHint { key: 1, is_worth_reading: true, was_hit: false }]).unwrap();
        world.ram.drop_hints();
        true
    };
    let threads: [fn(&World) -> bool; 2] = [|world| world.consume(1), hint];
    explore(Scenario { slots: 3, threads, verdict: |served, reads| served == 2 && reads == 1, ..ONE_SLOT });
}

#[test]
fn hand_off_lets_an_install_take_the_place_of_a_read() {
    let install = |world: &World| world.ram.install(1, &[1; SECTOR]).is_ok();
    let threads: [fn(&World) -> bool; 2] = [|world| world.consume(1), install];
    explore(Scenario { threads, verdict: |served, reads| served == 2 && reads <= 1, ..ONE_SLOT });
}

#[test]
fn hand_off_keeps_a_slot_intact_until_it_is_written_back() {
    let write_back = |world: &World| {
        let write_backs = world.ram.write_backs();
        let first = write_backs.wait_for_next().unwrap();
        world.check(first.bytes(), first.key());
        true
    };
    let threads: [fn(&World) -> bool; 2] = [|world| (1..4).all(|expert| world.consume(expert)), write_back];
    let mode = Some(WriteBackMode::OnEviction { spares: vec![1] });
    explore(Scenario { slots: 2, mode, threads, preemptions: 2, ..ONE_SLOT });
}

#[test]
fn hand_off_never_retires_a_slot_under_its_reader() {
    let resize = |world: &World| {
        let released = world.ram.shrink(BYTES).unwrap();
        world.ram.grow(released).unwrap() == released
    };
    let threads: [fn(&World) -> bool; 2] = [|world| [1, 2, 1].iter().all(|&expert| world.consume(expert)), resize];
    explore(Scenario { slots: 2, threads, ..ONE_SLOT });
}
