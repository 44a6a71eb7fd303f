use serde_json::Value;

use super::fixture::{EXPERTS, Fixture, LAYERS, TOP_K, wait_until};
use crate::sizing::ArenaLimits;
use crate::{Arena, Config, Session};

fn full_bytes(fixture: &Fixture) -> u64 {
    ArenaLimits::of_layers(&fixture.layers).unwrap().full
}

fn arena(fixture: &Fixture, bytes: u64) -> Arena {
    fixture.arena(bytes, Config { prefetch: false, ..Config::default() })
}

/// Lower numbers are likelier, and none is above `used`.
fn generate(fixture: &Fixture, arena: &Arena, tokens: u32, used: u32) {
    let mut session = Session::new(arena);
    let mut random = fastrand::Rng::with_seed(1);
    for layer in (0..LAYERS).cycle().take((tokens * LAYERS) as usize) {
        let ids: Vec<i32> = (0..TOP_K).map(|_| random.u32(0..used).min(random.u32(0..used)) as i32).collect();
        fixture.layer(&mut session, layer, &ids, &[]).unwrap();
    }
}

fn report(arena: &Arena) -> Value {
    serde_json::from_str(&arena.stats_as_json()).unwrap()
}

#[test]
fn each_point_is_what_an_arena_of_that_size_then_misses() {
    let fixture = Fixture::uniform(1);
    let asked = arena(&fixture, full_bytes(&fixture) / 3);
    generate(&fixture, &asked, 300, EXPERTS);
    let outlook = &report(&asked)["outlook"];
    assert_eq!(outlook["verdict"], "more_would_help");
    let curve = outlook["curve"].as_array().unwrap();
    assert_eq!(curve.len(), 6);
    for point in curve {
        let tried = arena(&fixture, point["bytes"].as_u64().unwrap());
        generate(&fixture, &tried, 75, EXPERTS);
        let warm = tried.stats().l2;
        generate(&fixture, &tried, 300, EXPERTS);
        let after = tried.stats().l2;
        let misses = (after.misses - warm.misses) as f64;
        let measured = misses / (misses + (after.hits - warm.hits) as f64);
        assert!((point["miss_rate"].as_f64().unwrap() - measured).abs() < 0.03, "{point} but {measured}");
    }
    assert_eq!(curve[5]["reads_saved"], 1.0);
    let double = format!("would save {:.0}%.", 100.0 * curve[4]["reads_saved"].as_f64().unwrap());
    assert!(outlook["summary"].as_str().unwrap().ends_with(&double));
}

#[test]
fn the_verdict_waits_for_tokens_and_then_follows_them() {
    let fixture = Fixture::uniform(2);
    let half = arena(&fixture, full_bytes(&fixture) / 2);
    let prompt = vec![0; 100 * TOP_K as usize];
    for layer in 0..LAYERS {
        fixture.layer(&mut Session::new(&half), layer, &prompt, &[]).unwrap();
    }
    assert_eq!(report(&half)["outlook"]["verdict"], "too_early");
    generate(&fixture, &half, 64, 4);
    wait_until(|| report(&half)["outlook"]["verdict"] == "big_enough");

    let full = arena(&fixture, full_bytes(&fixture));
    assert_eq!(report(&full)["outlook"]["verdict"], "holds_all");
    assert_ne!(report(&full)["run"], report(&half)["run"]);
}

#[test]
fn a_batch_with_more_experts_than_slots_is_replayed_in_waves() {
    let fixture = Fixture::uniform(3);
    let smallest = arena(&fixture, ArenaLimits::of_layers(&fixture.layers).unwrap().smallest);
    let mut session = Session::new(&smallest);
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..8 {
        fixture.step(&mut session, &mut random, 8, false).unwrap();
    }
    assert!(report(&smallest)["outlook"]["curve"][0]["miss_rate"].as_f64().unwrap() > 0.9);
}
