//! What arenas of other sizes would have missed, on the routes of the latest generated tokens.

use serde::Serialize;

use crate::cache::layout::Layout;
use crate::cache::policy::PolicyKind;
use crate::cache::{PoolShape, Routes};
use crate::sizing::{ArenaLimits, pools};
use crate::telemetry::{Route, SimulatedCache};

/// Of the present size. The curve also has the size that holds every expert.
const SIZES_IN_PERCENT: [u64; 5] = [50, 100, 125, 150, 200];

#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct Point {
    pub bytes: u64,
    pub miss_rate: f64,
    pub read_bytes_per_token: u64,
    /// As a share of the reads at the present size. It is negative for a smaller one.
    pub reads_saved: f64,
}

#[derive(Default)]
struct Tally {
    routes: f64,
    layer_tokens: f64,
    misses: f64,
    read_bytes: f64,
}

/// The first quarter of the history only warms the cache.
fn replay(layout: &Layout, policy: PolicyKind, history: &[Route], bytes: u64) -> Option<Point> {
    let shapes: Vec<PoolShape> = pools::divide(layout, bytes).ok()?.into_iter().map(|pool| pool.shape).collect();
    let mut cache = SimulatedCache::new(&layout.keys, &shapes, policy);
    let mut routes = Routes::new(layout.most_experts());
    let mut tally = Tally::default();
    let mut replayed = 0;
    for batch in history.chunk_by(|_, next| !next.starts_batch) {
        let layer = usize::from(batch[0].layer);
        routes.restart(layer, batch[0].tokens.into());
        for route in batch {
            routes.add(route.expert.into(), 1);
        }
        // A real arena is full. Slots that the replay has yet to fill stand for experts from before the history.
        let held_from_before = cache.room_for_the_rest();
        let misses = f64::from(cache.serve(&routes)) * (1.0 - held_from_before);
        replayed += batch.len();
        if replayed > history.len() / 4 {
            tally.routes += batch.len() as f64;
            tally.layer_tokens += f64::from(routes.tokens());
            tally.misses += misses;
            tally.read_bytes += misses * layout.layers[layer].expert_bytes() as f64;
        }
    }
    let tokens = tally.layer_tokens.max(1.0) / layout.layers.len() as f64;
    Some(Point {
        bytes,
        miss_rate: tally.misses / tally.routes.max(1.0),
        read_bytes_per_token: (tally.read_bytes / tokens) as u64,
        reads_saved: 0.0,
    })
}

/// Smallest first. A size that could not run the model is left out.
pub(super) fn miss_curve(layout: &Layout, policy: PolicyKind, history: &[Route], arena_bytes: u64) -> Vec<Point> {
    let full = ArenaLimits::of(layout).full.max(arena_bytes);
    let mut sizes: Vec<u64> = SIZES_IN_PERCENT.iter().map(|percent| full.min(arena_bytes * percent / 100)).collect();
    sizes.push(full);
    sizes.dedup();
    let mut curve: Vec<Point> = sizes.into_iter().filter_map(|bytes| replay(layout, policy, history, bytes)).collect();
    let now = curve.iter().find(|point| point.bytes == arena_bytes).map_or(0, |point| point.read_bytes_per_token);
    if now > 0 {
        for point in &mut curve {
            point.reads_saved = 1.0 - point.read_bytes_per_token as f64 / now as f64;
        }
    }
    curve
}
