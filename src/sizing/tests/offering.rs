//! What is offered, and how often.

use std::time::Duration;

use crate::MIB;
use crate::sizing::offering::{OfferObservation, Offering};

const WARM_UP: Duration = Duration::from_secs(10);

fn busy(arena_mib: u64, available_mib: u64) -> OfferObservation {
    OfferObservation {
        time: WARM_UP,
        idle_for: Duration::ZERO,
        is_short: false,
        is_about_to_grow: false,
        available: available_mib * MIB,
        arena_bytes: arena_mib * MIB,
        offered_bytes: 0,
        lost_experts: 0,
        time_spent: Duration::ZERO,
    }
}

/// After a busy spell in which offers have cost nothing.
fn warmed_up(total_mib: u64) -> Offering {
    let mut offering = Offering::new(total_mib * MIB);
    for look in 1..=50 {
        offering.decide(&OfferObservation { time: WARM_UP * look / 50, ..busy(1, 0) });
    }
    offering
}

fn share_on(total_mib: u64, seen: OfferObservation) -> Option<f64> {
    warmed_up(total_mib).decide(&seen)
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
fn an_offer_is_renewed_only_after_some_of_it_was_taken_back() {
    let mut offering = warmed_up(800);
    offering.note_offer(0.5, 550 * MIB, 275 * MIB);
    let with = |offered_mib: u64| OfferObservation { offered_bytes: offered_mib * MIB, ..busy(550, 90) };
    assert_eq!(offering.decide(&with(275)), None);
    assert_eq!(offering.decide(&with(270)), Some(0.5));
    assert_eq!(offering.decide(&OfferObservation { is_short: true, ..with(275) }), Some(1.0));
}

/// The MiB on offer after ten seconds, if all of a 640 MiB arena would take this share of the time.
fn settled_mib(cost_of_all: f64) -> f64 {
    let mut offering = Offering::new(1000 * MIB);
    let mut seen = busy(640, 90);
    let mut share = 0.0;
    for _ in 0..500 {
        share = offering.decide(&seen).unwrap();
        let look = Duration::from_millis(20);
        seen.time += look;
        seen.time_spent += look.mul_f64(share * cost_of_all);
    }
    share * 640.0
}

#[test]
fn a_busy_arena_offers_what_a_64th_of_its_time_pays_for_and_never_nothing() {
    assert_eq!(settled_mib(0.01), 320.0);
    assert!((150.0..=170.0).contains(&settled_mib(4.0 / 64.0)));
    assert_eq!(settled_mib(1.0), 30.0);
}

#[test]
fn after_a_loss_a_busy_arena_offers_nothing_for_a_second_unless_it_is_short() {
    let mut offering = warmed_up(800);
    let at =
        |millis| OfferObservation { time: WARM_UP + Duration::from_millis(millis), lost_experts: 3, ..busy(550, 90) };
    assert_eq!([100, 1000].map(|millis| offering.decide(&at(millis))), [None, None]);
    assert_eq!(offering.decide(&OfferObservation { is_short: true, ..at(1050) }), Some(1.0));
    assert_eq!(offering.decide(&at(1100)), Some(0.5));
}

#[test]
fn an_arena_that_is_about_to_grow_offers_what_it_could_not_afford_for_long() {
    let seen = busy(550, 90);
    assert!(Offering::new(800 * MIB).decide(&seen) < Some(0.1));
    assert_eq!(Offering::new(800 * MIB).decide(&OfferObservation { is_about_to_grow: true, ..seen }), Some(0.5));
}

#[test]
fn a_device_may_pin_all_but_the_cushion_until_the_arena_has_long_been_idle() {
    let pinnable = |seen| warmed_up(8000).pinnable_share(&seen);
    assert_eq!(pinnable(busy(4000, 2000)), 1.0);
    assert_eq!(pinnable(busy(4000, 24)), 0.75);
    assert_eq!(pinnable(busy(500, 24)), 0.0);
    let idle = |seconds| OfferObservation { idle_for: Duration::from_secs(seconds), ..busy(4000, 2000) };
    assert_eq!([10, 30].map(|seconds| pinnable(idle(seconds))), [1.0, 0.0]);
}
