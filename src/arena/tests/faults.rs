//! Whatever the storage does, and however short memory is, a request gets the right bytes or a named error, and the next one is exact.

use std::time::Duration;

use super::elastic::{under_pressure, unlocked};
use super::fixture::{EXPERTS, Fixture, wait_until};
use crate::source::fake::{FakeFile, Fault};
use crate::{Arena, Code, Config, Error, PolicyKind, Session};

const TIMEOUT: Duration = Duration::from_millis(15);
const STALL: Duration = Duration::from_millis(40);

fn assert_named(error: &Error) {
    let text = error.to_string();
    assert!(["stage ", "layer 1", "expert ", "slot ", "cause: "].iter().all(|word| text.contains(word)), "{text}");
}

/// A read that met the fault can still be in flight, and a busy machine can outlast the short timeout.
pub(super) fn recovers(fixture: &Fixture, session: &mut Session, random: &mut fastrand::Rng, arena: &Arena) {
    wait_until(|| !arena.ram().is_reading());
    let outcome = (0..500)
        .map(|_| fixture.step(session, random, 20, true))
        .find(|outcome| !matches!(outcome, Err(error) if error.code() == Code::Stalled));
    outcome.expect("it stalls for ever").unwrap();
    assert_eq!(arena.stats().l2.leases, 0);
}

/// Returns how many of its requests failed.
fn run_schedule(seed: u64) -> usize {
    let (fixture, mut random) = (Fixture::new(seed), fastrand::Rng::with_seed(seed));
    let config = Config {
        policy: *random.choice(PolicyKind::ALL).unwrap(),
        deferred_wait: random.u8(0..4) > 0,
        stall_timeout: TIMEOUT,
        ..unlocked()
    };
    let arena = fixture.arena(random.u64(fixture.model.smallest_budget()..=fixture.model.full_budget()), config);
    // Only experts that were read before a write can be served after it.
    let are_writes_told = random.bool();
    if are_writes_told {
        fixture.read_every_expert(&fixture.arena(fixture.model.smallest_budget(), Config::default()));
    }
    let rewrite = if are_writes_told { FakeFile::rewrite } else { FakeFile::rewrite_untold };
    let has_pressure = random.bool();
    let pressure_seed = has_pressure.then_some(seed);
    under_pressure(&arena, pressure_seed, || run_faults(&fixture, &arena, rewrite, &mut random))
}

fn run_faults(fixture: &Fixture, arena: &Arena, rewrite: fn(&FakeFile, &[u8]), random: &mut fastrand::Rng) -> usize {
    let mut session = Session::new(arena);
    let mut failures = 0;
    for _ in 0..3 {
        let menu = [
            (Fault::Eio, 0.9),
            (Fault::Short, 0.9),
            (Fault::Interrupted, 0.9),
            (Fault::Panic, 0.1),
            (Fault::Stall(STALL), 0.004),
        ];
        let faults: Vec<_> =
            menu.into_iter().map(|(fault, most)| (fault, most * (2.0 * random.f32() - 1.0).max(0.0))).collect();
        fixture.file.inject(&faults);
        match random.u8(0..8) {
            0 => rewrite(&fixture.file, &fixture.bytes[..random.usize(0..fixture.bytes.len())]),
            1 => rewrite(&fixture.file, &fixture.bytes.iter().map(|byte| !byte).collect::<Vec<u8>>()),
            2 => rewrite(&fixture.file, &fixture.bytes),
            _ => {}
        }
        for _ in 0..3 {
            let (tokens, foresight) = ([1, 1, 4, 30][random.usize(0..4)], random.bool());
            if let Err(error) = fixture.step(&mut session, random, tokens, foresight) {
                assert_named(&error);
                failures += 1;
            }
        }
        fixture.file.inject(&[]);
        rewrite(&fixture.file, &fixture.bytes);
        recovers(fixture, &mut session, random, arena);
    }
    failures
}

fn run_schedules(count: u64) {
    let failures: usize = (0..count).inspect(|seed| println!("seed {seed}")).map(run_schedule).sum();
    assert!(
        (count as usize..count as usize * 8).contains(&failures),
        "{failures} failures: the faults are too weak or too strong"
    );
}

#[test]
fn fault_schedules() {
    run_schedules(150);
}

#[test]
#[ignore = "takes minutes"]
fn ten_thousand_fault_schedules() {
    run_schedules(10_000);
}

#[test]
fn each_lasting_fault_is_named() {
    let cases = [
        (Fault::Eio, Code::Io, "Input/output error"),
        (Fault::Panic, Code::Panic, "injected panic"),
        (Fault::Stall(STALL * 10), Code::Stalled, "stalled"),
    ];
    for (fault, code, cause) in cases {
        let (fixture, mut random) = (Fixture::new(1), fastrand::Rng::with_seed(1));
        let stall_timeout = if code == Code::Stalled { TIMEOUT } else { Config::default().stall_timeout };
        let arena = fixture.arena(fixture.model.full_budget(), Config { stall_timeout, ..Config::default() });
        let mut session = Session::new(&arena);
        fixture.file.inject(&[(fault, 1.0)]);
        let error = fixture.step(&mut session, &mut random, 1, false).unwrap_err();
        assert_named(&error);
        assert!(error.code() == code && error.to_string().contains(cause), "{error}");
        fixture.file.inject(&[]);
        recovers(&fixture, &mut session, &mut random, &arena);
    }
}

#[test]
fn interruptions_are_retried() {
    let fixture = Fixture::new(2);
    let mut session = Session::new(&fixture.arena(fixture.model.smallest_budget(), Config::default()));
    fixture.file.inject(&[(Fault::Interrupted, 0.8)]);
    fixture.step(&mut session, &mut fastrand::Rng::with_seed(2), 30, true).unwrap();
}

#[test]
fn a_fault_is_still_named_after_another_part_has_been_asked_for() {
    let fixture = Fixture::new(1);
    let arena = fixture.arena(fixture.model.smallest_budget(), Config { prefetch: false, ..Config::default() });
    let all: Vec<i32> = (0..EXPERTS as i32).collect();
    fixture.file.inject(&[(Fault::Eio, 1.0)]);
    let mut session = Session::new(&arena);
    session.route(0, &all, 3).unwrap();
    let failed = session.wave(0b01).unwrap();
    wait_until(|| !arena.ram().is_reading());

    fixture.file.inject(&[]);
    let mut other = Session::new(&arena);
    other.route(0, &all, 3).unwrap();
    other.wave(0b10).unwrap().wait(0, 1).unwrap();
    assert_eq!(failed.wait(0, 0).unwrap_err().code(), Code::Io);
}

#[test]
fn after_a_panic_under_the_lock_every_request_fails_by_name() {
    let fixture = Fixture::new(1);
    let arena = fixture.arena(fixture.model.full_budget(), Config::default());
    let mut session = Session::new(&arena);
    fixture.layer(&mut session, 0, &[1, 2, 3], &[1, 2, 3]).unwrap();
    let wave = session.wave(1).unwrap();
    let panicking = || arena.ram().while_locked(|| std::panic::resume_unwind(Box::new("on purpose")));
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(panicking)).is_err());
    assert_eq!(wave.wait(0, 0).unwrap_err().code(), Code::Panic);
    assert_eq!(session.route(1, &[1, 2, 3], 3).unwrap_err().code(), Code::Panic);
    assert_eq!(arena.stats().l2.misses, 3);
}
