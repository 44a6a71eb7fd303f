//! What is offered, and how often.

use std::time::Duration;

use crate::MIB;
use crate::sizing::offering::{OfferObservation, Offering};

fn busy(arena_mib: u64, available_mib: u64) -> OfferObservation {
    OfferObservation {
        time: Duration::from_secs(1),
        idle_for: Duration::ZERO,
        is_short: false,
        available: available_mib * MIB,
        arena_bytes: arena_mib * MIB,
        offered_bytes: 0,
        time_spent: Duration::ZERO,
    }
}

fn share_on(total_mib: u64, seen: OfferObservation) -> Option<f64> {
    Offering::new(total_mib * MIB).decide(&seen)
}

#[test]
fn a_busy_arena_offers_what_the_cushion_lacks_and_at_most_half() {
    assert_eq!(share_on(32_000, busy(12_000, 10_000)), None);
    assert_eq!(share_on(8000, busy(6400, 424)), Some(6.0 / 64.0));
    assert_eq!(share_on(800, busy(550, 90)), Some(0.5));
}

#[test]
fn an_idle_arena_and_one_that_is_short_offer_everything() {
    let seen = busy(12_000, 10_000);
    assert_eq!(share_on(32_000, OfferObservation { idle_for: Duration::from_secs(3), ..seen }), Some(1.0));
    assert_eq!(share_on(32_000, OfferObservation { is_short: true, ..seen }), Some(1.0));
}

#[test]
fn more_than_a_tenth_of_memory_stays_available_as_earlyoom_counts_it() {
    for total_mib in [4000, 16_000, 64_000, 1_000_000] {
        let (arena_mib, available_mib) = (total_mib * 8 / 10, total_mib / 40);
        let share = share_on(total_mib, busy(arena_mib, available_mib)).unwrap();
        assert!(available_mib + (share * arena_mib as f64) as u64 > total_mib * 12 / 100);
    }
}

#[test]
fn an_offer_is_renewed_only_after_use_and_no_more_often_than_its_cost_allows() {
    let mut offering = Offering::new(800 * MIB);
    let first = busy(550, 90);
    offering.note_offer(&first, 0.5, 275 * MIB);
    let after = |millis: u64, offered_mib: u64| OfferObservation {
        time: first.time + Duration::from_millis(millis),
        time_spent: Duration::from_millis(1),
        offered_bytes: offered_mib * MIB,
        ..first
    };
    assert_eq!(offering.decide(&after(1000, 275)), None);
    assert_eq!(offering.decide(&after(20, 200)), None);
    assert_eq!(offering.decide(&after(100, 200)), Some(0.5));
    assert_eq!(offering.decide(&OfferObservation { is_short: true, ..after(20, 200) }), Some(1.0));
}
