//! Whole answers on a made-up clock.

use std::time::{Duration, Instant};

use super::lookup::{Match, best_match};
use super::{Moment, Steering};

/// In plain steps, if a step of n tokens costs n to this power.
fn cost(drafted: usize, power: f64) -> Duration {
    Duration::from_secs_f64(((drafted + 1) as f64).powf(power))
}

/// The speed against no drafts, for an answer that is all of `text` after its prompt.
fn speed_with_lookup(text: &[i32], prompt: usize, power: f64) -> f64 {
    let mut steering = Steering::new();
    let started = Instant::now();
    let mut now = Moment { request: 1, tokens: prompt, time: started };
    while now.tokens < text.len() {
        let draft = &text[steering.look_up(now, &text[..now.tokens], text.len() - now.tokens - 1)];
        let accepted = draft.iter().zip(&text[now.tokens..]).take_while(|(drafted, real)| drafted == real).count();
        now.tokens += accepted + 1;
        now.time += cost(draft.len(), power);
    }
    (text.len() - prompt) as f64 / (now.time - started).as_secs_f64()
}

fn speed_with_drafter(chance: f64, power: f64) -> f64 {
    let mut random = fastrand::Rng::with_seed(1);
    let mut steering = Steering::new();
    let started = Instant::now();
    let mut now = Moment { request: 1, tokens: 0, time: started };
    while now.tokens < 3000 {
        let drafted = steering.limit(now, 8);
        steering.note_drafted(drafted);
        now.tokens += (0..drafted).take_while(|_| random.f64() < chance).count() + 1;
        now.time += cost(drafted, power);
    }
    now.tokens as f64 / (now.time - started).as_secs_f64()
}

fn random_text(length: usize, vocabulary: i32) -> Vec<i32> {
    let mut random = fastrand::Rng::with_seed(2);
    (0..length).map(|_| random.i32(0..vocabulary)).collect()
}

#[test]
fn the_longest_match_wins_and_then_the_latest() {
    assert_eq!(best_match(&[1, 2, 3, 9, 2, 4, 1, 2]), Some(Match { next: 2, length: 2 }));
    assert_eq!(best_match(&[2, 3, 2, 4, 2]), Some(Match { next: 3, length: 1 }));
    assert_eq!([&[][..], &[1], &[1, 2]].map(best_match), [None; 3]);
}

#[test]
fn a_copy_with_a_few_edits_gains_as_far_as_tokens_share_their_cost() {
    let mut text = random_text(600, 1000).repeat(2);
    for edited in (650..text.len()).step_by(70) {
        text[edited] = -1;
    }
    assert!(speed_with_lookup(&text, 600, 0.4) > 3.5);
    assert!(speed_with_lookup(&text, 600, 0.7) > 1.6);
    assert!(speed_with_lookup(&text, 600, 1.0) > 0.85);
}

#[test]
fn matches_that_lead_nowhere_cost_next_to_nothing() {
    for vocabulary in [4, 30, 1000] {
        assert!(speed_with_lookup(&random_text(2000, vocabulary), 500, 0.7) > 0.98, "{vocabulary}");
    }
}

#[test]
fn a_drafter_is_used_where_it_pays_and_hardly_at_all_where_it_does_not() {
    assert!(speed_with_drafter(0.85, 0.4) > 1.9);
    assert!(speed_with_drafter(0.2, 0.8) > 0.97);
}
