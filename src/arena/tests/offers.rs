//! Slots on offer, whose pages the real kernel is made to take.

use super::elastic::unlocked;
use super::fixture::{EXPERTS, Fixture, LAYERS, TOP_K, wait_until};
use crate::os::{self, SECTOR};
use crate::{Arena, Config, Session, SsdConfig};

const ALL_EXPERTS: u64 = (LAYERS * EXPERTS) as u64;

fn arena_for_all(fixture: &Fixture) -> Arena {
    fixture.arena(fixture.model.full_budget(), Config { prefetch: false, ..unlocked() })
}

fn offer_all(arena: &Arena) {
    arena.ram().offer(1.0, SECTOR).unwrap();
}

fn lose_all_on_offer(arena: &Arena) {
    let bounds = arena.ram().slot_bounds();
    os::press_on(bounds[0], bounds[bounds.len() - 1] - bounds[0]);
}

fn read_every_expert(fixture: &Fixture, arena: &Arena) -> u64 {
    let before = arena.stats().l2.misses;
    let all: Vec<i32> = (0..EXPERTS as i32).collect();
    let mut session = Session::new(arena);
    for layer in 0..LAYERS {
        fixture.layer(&mut session, layer, &all, &all).unwrap();
    }
    arena.stats().l2.misses - before
}

#[test]
fn an_offer_that_is_not_taken_up_costs_no_read_and_ends_with_use() {
    let fixture = Fixture::large(1);
    let arena = arena_for_all(&fixture);
    read_every_expert(&fixture, &arena);
    offer_all(&arena);
    assert_eq!(arena.stats().memory.offered_bytes, arena.stats().l2.allocated_bytes);
    assert_eq!(read_every_expert(&fixture, &arena), 0);
    assert_eq!(arena.stats().memory.offered_bytes, 0);
    lose_all_on_offer(&arena);
    assert_eq!(read_every_expert(&fixture, &arena), 0);
}

#[test]
fn an_expert_that_has_lost_one_page_is_a_miss_even_if_the_page_has_been_touched_since() {
    for is_touched in [false, true] {
        let fixture = Fixture::large(2);
        let arena = arena_for_all(&fixture);
        read_every_expert(&fixture, &arena);
        offer_all(&arena);
        let bounds = arena.ram().slot_bounds();
        for start in &bounds[..bounds.len() - 1] {
            os::press_on(start + 5 * SECTOR, SECTOR);
            if is_touched {
                os::map_zeros_if_gone(start + 5 * SECTOR, SECTOR);
            }
        }
        let misses = read_every_expert(&fixture, &arena);
        assert!(misses > ALL_EXPERTS * 3 / 4, "{misses}");
        assert_eq!(arena.stats().memory.lost_experts, misses);
    }
}

#[test]
fn slots_that_are_leased_are_never_on_offer() {
    let fixture = Fixture::large(3);
    let arena = arena_for_all(&fixture);
    offer_all(&arena);
    let mut session = Session::new(&arena);
    session.route(0, &[1, 2, 3], TOP_K).unwrap();
    let wave = session.wave(0b111).unwrap();
    for _ in 0..2 {
        offer_all(&arena);
        lose_all_on_offer(&arena);
        for (index, lease) in wave.leases().iter().enumerate() {
            assert!(wave.wait(index, 2).unwrap() == fixture.truth(0, lease.expert(), 2));
        }
    }
}

#[test]
fn a_loan_is_never_on_offer() {
    let fixture = Fixture::uniform(3);
    let arena = arena_for_all(&fixture);
    offer_all(&arena);
    let written = vec![7; 20 * SECTOR];
    let mut loan = arena.ram().lend(written.len()).unwrap();
    loan.write(0, &written).unwrap();
    offer_all(&arena);
    lose_all_on_offer(&arena);
    let mut read = vec![0; written.len()];
    loan.read(0, &mut read).unwrap();
    assert!(read == written);
}

#[test]
fn a_shrink_fills_no_page_that_was_taken() {
    let fixture = Fixture::large(4);
    let arena = arena_for_all(&fixture);
    read_every_expert(&fixture, &arena);
    offer_all(&arena);
    lose_all_on_offer(&arena);
    arena.ram().shrink(fixture.model.full_budget() / 2).unwrap();
    let bounds = arena.ram().slot_bounds();
    let refilled =
        bounds.windows(2).filter(|slot| os::is_in_ram(std::ptr::without_provenance_mut(slot[0]), slot[1] - slot[0]));
    assert_eq!(refilled.count(), 0);
    read_every_expert(&fixture, &arena);
}

#[test]
fn no_lost_expert_reaches_the_ssd_tier() {
    let fixture = Fixture::uniform(5);
    let directory = tempfile::tempdir().unwrap();
    let config = || Config { ssd: Some(SsdConfig::new(directory.path())), prefetch: false, ..unlocked() };
    let arena = fixture.arena(fixture.model.full_budget() * 3 / 4, config());
    for _ in 0..3 {
        read_every_expert(&fixture, &arena);
        wait_until(|| !arena.ram().is_reading());
        offer_all(&arena);
        lose_all_on_offer(&arena);
    }
    assert!(arena.stats().memory.lost_experts > 0);
    // This parks what RAM holds.
    drop(arena);

    let restarted = Fixture::uniform(5);
    let arena = restarted.arena(restarted.model.full_budget(), config());
    assert!(arena.stats().ssd.unwrap().resident > 0);
    read_every_expert(&restarted, &arena);
    assert_eq!(arena.stats().ssd.unwrap().corrupt, 0);
}
