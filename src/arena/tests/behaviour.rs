//! What the arena does when nothing goes wrong.

use std::time::Duration;

use super::fixture::{EXPERTS, Fixture, LAYERS, wait_until};
use crate::prefetch::WarmProfile;
use crate::source::fake::Fault;
use crate::tier::device::Routing;
use crate::{Arena, Code, Config, PolicyKind, Session};

#[test]
fn sessions_side_by_side_get_the_right_bytes_at_any_budget() {
    for (seed, &policy) in (0..).zip(PolicyKind::ALL) {
        let fixture = &Fixture::new(seed);
        let (least, most) = (fixture.model.smallest_budget(), fixture.model.full_budget());
        for budget in [least, least * 2, most / 2, most] {
            let arena = &fixture.arena(budget, Config { policy, ..Config::default() });
            std::thread::scope(|scope| {
                for thread in 0..3 {
                    scope.spawn(move || {
                        let (mut session, mut random) = (Session::new(arena), fastrand::Rng::with_seed(thread));
                        for tokens in [1, 1, 40, 1, 4, 1, 1, 221, 1] {
                            fixture.step(&mut session, &mut random, tokens, thread > 0).unwrap();
                        }
                    });
                }
            });
            let l2 = arena.stats().l2;
            assert!(l2.leases == 0 && l2.allocated_bytes <= budget && (l2.evictions > 0) == (budget < most), "{l2:?}");
        }
    }
}

#[test]
fn start_up_reads_nothing_and_concurrent_misses_share_one_read() {
    let fixture = Fixture::new(1);
    let before = fixture.file.reads();
    let arena = fixture.arena(fixture.model.full_budget(), Config { prefetch: false, ..Config::default() });
    assert_eq!(fixture.file.reads(), before);
    fixture.file.inject(&[(Fault::Stall(Duration::from_millis(20)), 1.0)]);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| fixture.layer(&mut Session::new(&arena), 0, &[1, 2, 3], &[1, 2, 3]).unwrap());
        }
    });
    assert_eq!(fixture.file.reads() - before, 9);
}

#[test]
fn parts_that_lie_together_take_one_read() {
    let fixture = Fixture::new(1);
    let arena = fixture.arena(fixture.model.full_budget(), Config { prefetch: false, ..Config::default() });
    fixture.layer(&mut Session::new(&arena), 1, &[1, 2, 3], &[1, 2, 3]).unwrap();
    assert_eq!(arena.stats().source.reads, 3);
}

#[test]
fn hits_come_first_and_are_lent_while_misses_are_read() {
    let fixture = Fixture::new(1);
    let config = Config { prefetch: false, stall_timeout: Duration::from_millis(300), ..Config::default() };
    let mut session = Session::new(&fixture.arena(fixture.model.full_budget(), config));
    // A busy machine can outlast the short timeout.
    wait_until(|| fixture.layer(&mut session, 0, &[7, 8, 9], &[7, 8, 9]).is_ok());
    fixture.file.inject(&[(Fault::Stall(Duration::from_millis(1500)), 1.0)]);
    session.route(0, &[1, 2, 9], 3).unwrap();
    let wave = session.wave(1).unwrap();
    assert_eq!(wave.leases()[0].expert(), 9);
    assert!(wave.wait(0, 0).is_ok());
    assert_eq!(wave.wait(1, 0).unwrap_err().code(), Code::Stalled);
}

#[test]
fn prefetch_turns_off_when_it_loses_and_on_again_when_it_wins() {
    let (fixture, mut random) = (Fixture::new(4), fastrand::Rng::with_seed(4));
    let arena = fixture.arena(fixture.model.full_budget() / 2, Config::default());
    let mut session = Session::new(&arena);
    fixture.file.inject(&[(Fault::Stall(Duration::from_micros(1)), 1.0)]);
    let mut prefetches_after = |steps: usize, foresight: bool| {
        (0..steps).for_each(|_| fixture.step(&mut session, &mut random, 1, foresight).unwrap());
        let before = arena.stats().prefetch.issued;
        (0..100).for_each(|_| fixture.step(&mut session, &mut random, 1, foresight).unwrap());
        arena.stats().prefetch.issued - before
    };
    assert_eq!(prefetches_after(400, false), 0);
    assert!(prefetches_after(4000, true) > 0);
}

#[test]
fn a_warm_profile_loads_the_hot_experts_and_a_bad_one_is_ignored() {
    let (fixture, directory) = (Fixture::new(5), tempfile::tempdir().unwrap());
    let config = Config { profile_directory: Some(directory.path().join("new")), prefetch: false, ..Config::default() };
    let start = || fixture.arena(fixture.model.full_budget(), config.clone());
    let request = |arena: &Arena| {
        (0..LAYERS).for_each(|layer| fixture.layer(&mut Session::new(arena), layer, &[2, 5, 7], &[2, 5, 7]).unwrap())
    };
    request(&start());

    let arena = start();
    wait_until(|| arena.stats().source.reads == 2 * 9 + 2 * 3 && !arena.ram().is_reading());
    assert!(arena.map().iter().flat_map(|layer| &layer.uses).all(|&uses| uses == 0));
    request(&arena);
    assert_eq!((arena.stats().l2.misses, arena.stats().prefetch.warmed), (0, 12));
    drop(arena);

    let path = std::fs::read_dir(directory.path().join("new")).unwrap().next().unwrap().unwrap().path();
    let good = std::fs::read_to_string(&path).unwrap();
    let foreign = good.replace(&fixture.model.source.fingerprint(), "another");
    for bad in [
        &good[..good.len() / 2],
        "",
        &foreign,
        &good.replace("\"version\":1", "\"version\":2"),
        &good.replace("[[", "[[1,"),
    ] {
        std::fs::write(&path, bad).unwrap();
        fixture.warnings.lock().clear();
        assert_eq!(start().stats().l2.resident, 0);
        assert!(fixture.warnings.lock().contains("ignoring the warm profile"), "{bad}");
    }
}

#[test]
fn a_profile_that_cannot_be_saved_gets_one_warning() {
    let fixture = Fixture::new(5);
    let not_a_directory = tempfile::NamedTempFile::new().unwrap();
    let arena = fixture.arena(fixture.model.full_budget(), Config::default());
    let mut profile = WarmProfile::new(not_a_directory.path(), &fixture.model.source, &fixture.model.log);
    profile.apply(arena.ram(), &arena.tiers().usage).unwrap();
    for _minute in 0..3 {
        fixture.layer(&mut Session::new(&arena), 0, &[2, 5, 7], &[2, 5, 7]).unwrap();
        profile.save(&arena.tiers().usage);
    }
    assert_eq!(fixture.warnings.lock().matches("warm profile").count(), 1);
}

#[test]
fn the_trace_has_a_line_per_generated_token_and_never_damages_another_file() {
    let (fixture, directory) = (Fixture::new(6), tempfile::tempdir().unwrap());
    let path = directory.path().join("routes.jsonl");
    let config = Config { trace: Some(path.clone()), ..Config::default() };
    for generated in [true, false, true] {
        let mut session = Session::new(&fixture.arena(fixture.model.full_budget(), config.clone()));
        session.route(0, &[1, 2, 3, 4], 2).unwrap();
        session.route(1, &[5, -1, 7, 8], 2).unwrap();
        session.end_step(generated);
    }
    let lines = "{\"layers\": [[1, 2], [5]]}\n{\"layers\": [[3, 4], [7, 8]]}\n";
    assert_eq!(std::fs::read_to_string(&path).unwrap(), lines.repeat(2));
    std::fs::write(&path, "GGUF").unwrap();
    assert!(Arena::new(&fixture.model, &config).err().unwrap().to_string().contains("is not a trace"));
}

#[test]
fn held_lines_reach_the_trace_only_if_they_are_kept() {
    let fixture = Fixture::new(6);
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("routes.jsonl");
    let arena = fixture.arena(fixture.model.full_budget(), Config { trace: Some(path.clone()), ..Config::default() });
    let mut session = Session::new(&arena);
    for ids in [[1, 2], [3, 4]] {
        session.route(0, &ids, 1).unwrap();
        assert_eq!(session.hold_trace(), 2);
        session.end_step(true);
    }
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "");
    assert_eq!(arena.settle_trace([true].into_iter()).unwrap_err().code(), Code::InvalidArgument);
    arena.settle_trace([true, false, false, true].into_iter()).unwrap();
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "{\"layers\": [[1]]}\n{\"layers\": [[4]]}\n");
}

#[test]
fn a_lease_is_stale_once_its_wave_has_ended_even_while_another_holds_the_slot() {
    let fixture = Fixture::new(1);
    let arena = fixture.arena(fixture.model.full_budget(), Config::default());
    let mut sessions = [Session::new(&arena), Session::new(&arena)];
    for ended in [0, 1] {
        let mut leases = Vec::new();
        for session in &mut sessions {
            fixture.layer(session, 0, &[1, 2, 3], &[1, 2, 3]).unwrap();
            leases.push(session.wave(1).unwrap().leases()[0]);
        }
        sessions[ended].end_step(false);
        assert_eq!(arena.ram().hit_index().address(&leases[ended], 0), None);
        assert_eq!(arena.ram().wait_for_address(&leases[ended], 0).unwrap_err().code(), Code::Stale);
        arena.ram().wait_for_address(&leases[1 - ended], 0).unwrap();
    }
}

#[test]
fn a_lease_is_stale_while_only_a_hint_holds_its_slot() {
    let fixture = Fixture::new(1);
    let arena = fixture.arena(fixture.model.full_budget(), Config::default());
    let mut session = Session::new(&arena);
    fixture.layer(&mut session, 1, &[1, 2, 3], &[1, 2, 3]).unwrap();
    let lease = session.wave(1).unwrap().leases()[0];
    let mut other = Session::new(&arena);
    fixture.layer(&mut other, 0, &[1, 2, 3], &[1, 2, 3]).unwrap();
    session.release();
    assert!(arena.stats().l2.leases > 3, "nothing is held for the next layer");
    assert_eq!(arena.ram().wait_for_address(&lease, 0).unwrap_err().code(), Code::Stale);
}

/// Wine takes at once whatever is offered, so there this is a test of the check for lost pages.
#[test]
fn a_locked_arena_is_exact_after_an_offer() {
    let fixture = Fixture::large(6);
    let arena = fixture.arena(fixture.model.full_budget(), Config::default());
    let all: Vec<i32> = (0..EXPERTS as i32).collect();
    let mut session = Session::new(&arena);
    for _ in 0..3 {
        for layer in 0..LAYERS {
            fixture.layer(&mut session, layer, &all, &all).unwrap();
        }
        arena.ram().offer(1.0, crate::os::HUGE_PAGE_BYTES).unwrap();
        assert!(arena.stats().memory.offered_bytes > 0);
    }
}

#[test]
fn a_drafts_experts_do_not_push_out_those_of_real_tokens() {
    let misses_after_drafts = |is_told| {
        let fixture = Fixture::uniform(2);
        let config = Config { prefetch: false, policy: PolicyKind::Lfu, ..Config::default() };
        let arena = fixture.arena(fixture.model.full_budget() * 2 / 5, config);
        let mut session = Session::new(&arena);
        let mut misses = 0;
        for step in 0..60 {
            let mut ids = vec![0, 1, 2];
            let has_draft = step % 3 != 0;
            if has_draft {
                ids.extend([3, 4, 5].repeat(4));
            }
            if has_draft && is_told {
                session.begin_draft();
            }
            let before = arena.stats().l2.misses;
            for layer in 0..LAYERS {
                fixture.layer(&mut session, layer, &ids, &[]).unwrap();
            }
            session.end_step(false);
            misses += if has_draft || step == 0 { 0 } else { arena.stats().l2.misses - before };
        }
        misses
    };
    let [told, untold] = [true, false].map(misses_after_drafts);
    assert!(2 * told < untold, "{told} and {untold}");
}
