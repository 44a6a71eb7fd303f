//! An arena that shrinks, grows and loses pages while it serves. Memory that has been given back faults if it is touched.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::fixture::{EXPERTS, Fixture, LAYERS, TOP_K, wait_until};
use crate::arena::tiers::{ArenaSize, Tiers};
use crate::os::SECTOR;
use crate::sizing::ArenaLimits;
use crate::{Arena, Code, Config, MIB, PolicyKind, Session, SsdConfig};

/// An arena whose pages can be offered, with no governor to do so.
pub(super) fn unlocked() -> Config {
    Config { wants_lock: false, ..Config::default() }
}

/// Ends the resizing even if the test panics.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// Has the kernel take what is on offer, in some part of the arena. It takes no lock, just as the kernel would not.
#[cfg(target_os = "linux")]
fn lose_pages(arena: &Arena, random: &mut fastrand::Rng) {
    let bounds = arena.ram().slot_bounds();
    let end = bounds[bounds.len() - 1];
    let start = random.usize(bounds[0]..end);
    crate::os::press_on(start, random.usize(1..=end - start));
}

#[cfg(not(target_os = "linux"))]
fn lose_pages(_: &Arena, _: &mut fastrand::Rng) {}

/// Does `work` while another thread resizes the arena, offers it and loses its pages at random, if there is a seed for that.
pub(super) fn under_pressure<T>(arena: &Arena, seed: Option<u64>, work: impl FnOnce() -> T) -> T {
    let is_done = AtomicBool::new(false);
    let resize = |mut random: fastrand::Rng| {
        while !is_done.load(Relaxed) {
            let bytes = random.u64(0..arena.ram().most_bytes());
            let outcome = if random.bool() { arena.ram().shrink(bytes) } else { arena.ram().grow(bytes) };
            outcome.unwrap();
            for _ in 0..2 {
                arena.ram().offer((2.0 * random.f64()).min(1.0), SECTOR).unwrap();
                std::thread::sleep(Duration::from_micros(random.u64(0..200)));
                lose_pages(arena, &mut random);
            }
        }
    };
    std::thread::scope(|scope| {
        if let Some(seed) = seed {
            scope.spawn(move || resize(fastrand::Rng::with_seed(seed)));
        }
        let _done = SetOnDrop(&is_done);
        work()
    })
}

#[test]
fn sessions_get_the_right_bytes_while_the_arena_is_resized() {
    for (seed, &policy) in (0..).zip(PolicyKind::ALL) {
        let fixture = &Fixture::paired(seed);
        let directory = tempfile::tempdir().unwrap();
        let ssd = Some(SsdConfig { inclusive: seed == 1, ..SsdConfig::new(directory.path()) }).filter(|_| seed < 3);
        let arena = &fixture.arena(fixture.model.full_budget() * 3 / 4, Config { policy, ssd, ..unlocked() });
        let serve = |thread: u64| {
            let mut session = Session::new(arena);
            let mut random = fastrand::Rng::with_seed(thread);
            for step in 0..60 {
                fixture.step(&mut session, &mut random, [1, 1, 40, 4][step % 4], thread > 0).unwrap();
            }
        };
        under_pressure(arena, Some(seed), || {
            std::thread::scope(|scope| {
                scope.spawn(|| serve(0));
                scope.spawn(|| serve(1));
            });
        });
    }
}

#[test]
fn shrinking_keeps_the_hottest_experts_and_stops_at_the_smallest_that_works() {
    let fixture = Fixture::paired(1);
    let full = fixture.model.full_budget();
    let arena = fixture.arena(full, Config { policy: PolicyKind::Lru, prefetch: false, ..Config::default() });
    let mut session = Session::new(&arena);
    for ids in [[0, 1, 2], [3, 4, 5], [6, 7, 8], [9, 10, 11]] {
        fixture.layer(&mut session, LAYERS - 1, &ids, &ids).unwrap();
    }
    session.end_step(false);

    let released = arena.ram().shrink(u64::MAX).unwrap();
    let shrunk = arena.stats();
    assert_eq!(shrunk.l2.allocated_bytes, full - released);
    assert_eq!(shrunk.l2.slots, arena.ram().pools().len() as u64 * u64::from(TOP_K));
    assert_eq!(arena.map()[LAYERS as usize - 1].tiers, ".........222");
    fixture.layer(&mut session, LAYERS - 1, &[9, 10, 11], &[9, 10, 11]).unwrap();
    assert_eq!(arena.stats().source.reads, shrunk.source.reads);

    assert_eq!(arena.ram().grow(u64::MAX).unwrap(), released);
    assert_eq!(arena.stats().l2.allocated_bytes, full);
}

#[test]
fn a_prompt_that_holds_every_slot_leaves_some_idle_for_a_shrink_that_fell_short() {
    let fixture = Fixture::paired(1);
    let arena = fixture.arena(fixture.model.full_budget(), Config { prefetch: false, ..Config::default() });
    let all: Vec<i32> = (0..EXPERTS as i32).collect();
    let mut session = Session::new(&arena);
    fixture.layer(&mut session, 0, &all, &all).unwrap();
    arena.ram().shrink(u64::MAX).unwrap();
    assert_eq!(arena.ram().capacity_for(0), EXPERTS);

    fixture.layer(&mut session, 1, &all, &all).unwrap();
    arena.ram().shrink(u64::MAX).unwrap();
    assert_eq!(arena.ram().capacity_for(0), TOP_K);

    arena.ram().grow(u64::MAX).unwrap();
    session.route(0, &all, TOP_K).unwrap();
    assert_eq!(session.wave(1).unwrap().remaining(), 0);
}

#[test]
fn an_arena_that_held_every_expert_feeds_the_ssd_once_it_has_shrunk() {
    let fixture = Fixture::paired(1);
    let directory = tempfile::tempdir().unwrap();
    let config = Config { ssd: Some(SsdConfig::new(directory.path())), ..Config::default() };
    let arena = fixture.arena(fixture.model.full_budget(), config);
    arena.ram().shrink(fixture.model.full_budget() / 2).unwrap();
    fixture.step(&mut Session::new(&arena), &mut fastrand::Rng::with_seed(1), 30, true).unwrap();
    wait_until(|| arena.stats().ssd.unwrap().writes > 0);
}

#[test]
fn any_starting_size_works_under_any_ceiling_with_an_ssd_tier() {
    let fixture = Fixture::large(2);
    let directory = tempfile::tempdir().unwrap();
    let limits = ArenaLimits::of(&fixture.model.layout);
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..100 {
        let most_bytes = random.u64(limits.smallest..limits.full / 2);
        let size = ArenaSize { start_bytes: random.u64(limits.smallest..=most_bytes), most_bytes };
        let config = Config { elastic: true, ssd: Some(SsdConfig::new(directory.path())), ..Config::default() };
        let (tiers, _) = Tiers::open(&fixture.model, &config, &[], size).unwrap();
        assert!((0..LAYERS as usize).all(|layer| tiers.ram.capacity_for(layer) == TOP_K));
    }
}

#[test]
fn a_stated_figure_for_available_memory_replaces_the_systems() {
    let fixture = Fixture::large(1);
    let start = |elastic, budget_bytes, available_mib: u64| {
        let config = Config { elastic, budget_bytes, available_bytes: Some(available_mib * MIB), ..Config::default() };
        Arena::new(&fixture.model, &config).map(|arena| arena.stats().l2)
    };
    assert_eq!(start(false, None, 1).unwrap_err().code(), Code::OutOfMemory);
    assert_eq!(start(true, None, 4000).unwrap().allocated_bytes, fixture.model.full_budget());
    let squeezed = start(true, Some(100 * MIB), 20).unwrap();
    assert_eq!(squeezed.budget_bytes, 100 * MIB);
    assert!(squeezed.allocated_bytes <= ArenaLimits::of(&fixture.model.layout).smallest_elastic.next_multiple_of(MIB));
}
