//! A prompt's micro-batches, taken through the model layer by layer.

use super::fixture::{EXPERTS, Fixture, LAYERS, TOP_K};
use crate::source::fake::Fault;
use crate::{Arena, Code, Config, PolicyKind, Result, Session};

const BATCHES: usize = 5;

fn arena_of_most_experts(fixture: &Fixture, policy: PolicyKind) -> Arena {
    fixture.arena(fixture.model.full_budget() * 7 / 8, Config { policy, ..Config::default() })
}

fn random_bytes(random: &mut fastrand::Rng, count: usize) -> Vec<u8> {
    let mut bytes = vec![0; count];
    random.fill(&mut bytes);
    bytes
}

fn prompt(fixture: &Fixture, session: &mut Session, random: &mut fastrand::Rng) -> Result<()> {
    for layer in 0..LAYERS {
        for _ in 0..BATCHES {
            let ids: Vec<i32> =
                (0..40).flat_map(|_| random.choose_multiple(0..EXPERTS as i32, TOP_K as usize)).collect();
            fixture.layer(session, layer, &ids, &ids)?;
        }
    }
    Ok(())
}

#[test]
fn a_pass_reads_each_expert_once_and_keeps_what_it_carries() {
    for (seed, &policy) in (0..).zip(PolicyKind::ALL) {
        let fixture = Fixture::uniform(seed);
        let random = &mut fastrand::Rng::with_seed(seed);
        let arena = arena_of_most_experts(&fixture, policy);
        let slots = arena.stats().l2.slots;
        let carried = random_bytes(random, fixture.model.full_budget() as usize / 12);

        let mut session = Session::new(&arena);
        session.begin_pass(carried.len()).unwrap();
        assert!(arena.stats().l2.slots < slots);
        session.carry().unwrap().write(0, &carried).unwrap();
        prompt(&fixture, &mut session, random).unwrap();
        for _ in 0..50 {
            let start = random.usize(..carried.len());
            let mut piece = vec![0; random.usize(..=carried.len() - start)];
            session.carry().unwrap().read(start, &mut piece).unwrap();
            assert!(piece == carried[start..][..piece.len()]);
        }
        session.end_step(false);

        let l2 = arena.stats().l2;
        assert_eq!((l2.misses, l2.slots, l2.leases), (u64::from(LAYERS * EXPERTS), slots, 0), "{policy}");
        fixture.step(&mut session, random, 40, true).unwrap();
    }
}

#[test]
fn the_next_layer_is_read_while_this_one_computes() {
    let fixture = Fixture::uniform(1);
    let arena = arena_of_most_experts(&fixture, PolicyKind::Reuse);
    let mut session = Session::new(&arena);
    session.begin_pass(0).unwrap();
    let every_expert: Vec<i32> = (0..EXPERTS as i32).collect();
    for _ in 0..BATCHES {
        fixture.layer(&mut session, 0, &every_expert, &[0, 1, 2]).unwrap();
    }
    super::fixture::wait_until(|| arena.ram().has_all_of(1));
}

#[test]
fn hot_experts_outlast_a_pass() {
    let fixture = Fixture::uniform(2);
    let arena = arena_of_most_experts(&fixture, PolicyKind::Reuse);
    let mut session = Session::new(&arena);
    let token = |session: &mut Session| {
        for layer in 0..LAYERS {
            fixture.layer(session, layer, &[1, 5, 9], &[1, 5, 9]).unwrap();
        }
        session.end_step(true);
    };
    for _ in 0..20 {
        token(&mut session);
    }
    session.begin_pass(1).unwrap();
    prompt(&fixture, &mut session, &mut fastrand::Rng::with_seed(2)).unwrap();
    session.end_step(false);

    let misses = arena.stats().l2.misses;
    token(&mut session);
    assert_eq!(arena.stats().l2.misses, misses);
}

#[test]
fn a_fault_in_a_pass_gives_everything_back() {
    let fixture = Fixture::uniform(3);
    let random = &mut fastrand::Rng::with_seed(3);
    let arena = arena_of_most_experts(&fixture, PolicyKind::Reuse);
    let slots = arena.stats().l2.slots;
    let mut session = Session::new(&arena);
    session.begin_pass(1).unwrap();
    fixture.file.inject(&[(Fault::Eio, 1.0)]);
    assert_eq!(prompt(&fixture, &mut session, random).unwrap_err().code(), Code::Io);
    session.end_step(false);

    super::fixture::wait_until(|| !arena.ram().is_reading());
    fixture.file.inject(&[]);
    let l2 = arena.stats().l2;
    assert_eq!((l2.slots, l2.leases), (slots, 0));
    fixture.step(&mut session, random, 40, true).unwrap();
}

#[test]
fn too_much_is_refused_and_takes_nothing() {
    let fixture = Fixture::uniform(4);
    let arena = arena_of_most_experts(&fixture, PolicyKind::Reuse);
    let slots = arena.stats().l2.slots;
    let mut session = Session::new(&arena);
    let half = fixture.model.full_budget() as usize / 2;
    assert_eq!(session.begin_pass(half).unwrap_err().code(), Code::OutOfMemory);
    assert_eq!(arena.stats().l2.slots, slots);
    assert!(session.carry().is_err());

    session.begin_pass(1).unwrap();
    assert_eq!(session.begin_pass(1).unwrap_err().code(), Code::InvalidArgument);
    assert_eq!(session.carry().unwrap().write(half, &[0]).unwrap_err().code(), Code::InvalidArgument);
}
