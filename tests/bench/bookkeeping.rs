//! The time that routing and leasing take for each routed expert, as the number of experts grows. Waits are left out.

use std::time::{Duration, Instant};

use expert_arena::{Arena, Config, Layer, Log, Model, Part, PolicyKind, Result, Session};

const TOP_K: u32 = 8;
const BYTES: u64 = 4096;
const ROUTES: u32 = 400_000;

/// Nanoseconds per routed expert, and the share that missed.
fn measure(layers: u32, experts: u32, policy: PolicyKind) -> Result<(f64, f64)> {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(u64::from(layers * experts) * BYTES).unwrap();
    let part = |block: u32| Part { file: 0, offset: u64::from(block * experts) * BYTES, stride: BYTES, bytes: BYTES };
    let layer = |block| Layer { block, experts, top_k: TOP_K, parts: vec![part(block)] };
    let model = Model::open(&[file.path().into()], &(0..layers).map(layer).collect::<Vec<_>>(), Log::default())?;
    let mut config = Config::default();
    (config.budget_bytes, config.policy) = (Some(model.full_budget() / 2), policy);
    let arena = Arena::new(&model, &config)?;
    let (mut session, mut random, mut spent) = (Session::new(&arena), fastrand::Rng::with_seed(1), Duration::ZERO);
    let tokens = ROUTES / layers / TOP_K;
    for token in 0..tokens {
        for layer in 0..layers {
            // One from each eighth of the layer, so that they differ, and skewed within it.
            let ids: [i32; TOP_K as usize] = std::array::from_fn(|rank| {
                (rank as u32 + TOP_K * (random.f32().powi(3) * (experts / TOP_K) as f32) as u32) as i32
            });
            let started = Instant::now();
            session.route(layer, &ids, TOP_K)?;
            let wave = session.wave(1)?;
            // The first half fills the cache.
            spent += started.elapsed() * u32::from(token >= tokens / 2);
            (0..wave.leases().len()).try_for_each(|index| wave.wait(index, 0).map(drop))?;
        }
        session.end_step(true);
    }
    let l2 = arena.stats().l2;
    Ok((spent.as_secs_f64() * 2e9 / f64::from(ROUTES), l2.misses as f64 / (l2.hits + l2.misses) as f64))
}

fn main() -> Result<()> {
    for &policy in PolicyKind::ALL {
        for (layers, experts) in [(24, 32), (24, 320), (60, 1000)] {
            let (nanoseconds, missed) = measure(layers, experts, policy)?;
            println!(
                "{policy}, {} experts: {nanoseconds:.0} ns per routed expert, {:.0}% missed",
                layers * experts,
                100.0 * missed
            );
        }
    }
    Ok(())
}
