//! Whether the arena is big enough, and what more memory would buy.

use std::time::{Duration, Instant};

use serde::Serialize;

use super::miss_curve::{Point, miss_curve};
use super::tiers::Tiers;
use crate::MIB;
use crate::cache::policy::PolicyKind;
use crate::sizing::ArenaLimits;
use crate::telemetry::Progress;

const LEAST_TOKENS: u64 = 32;
/// Prefetch hides about this many.
const HARMLESS_MISS_RATE: f64 = 0.02;
/// While tokens flow, a curve is kept for so many times as long as it took to work out.
const KEPT_FOR_ITS_COST_TIMES: u32 = 200;
const IDLE_AFTER: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    HoldsAll,
    TooEarly,
    BigEnough,
    MoreWouldHelp,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct Outlook {
    verdict: Verdict,
    summary: String,
    /// The size that it was worked out for.
    arena_bytes: u64,
    curve: Vec<Point>,
}

fn gains(curve: &[Point], arena_bytes: u64) -> String {
    let gain_at = |wanted: u64| {
        let point = curve.iter().rfind(|point| point.bytes <= wanted).expect("the curve has the present size");
        format!("{} MiB would save {:.0}%", point.bytes.div_ceil(MIB), 100.0 * point.reads_saved)
    };
    let modest = gain_at(arena_bytes * 5 / 4);
    let double = gain_at(arena_bytes * 2);
    if modest == double { format!("{modest} of those reads") } else { format!("{modest} of those reads, and {double}") }
}

impl Outlook {
    pub(super) fn with_remarks(mut self, remarks: &str) -> Self {
        self.summary += remarks;
        self
    }

    fn of(tiers: &Tiers, policy: PolicyKind, arena_bytes: u64, progress: Progress) -> Self {
        let layout = tiers.source.layout();
        let has_enough_tokens = progress.layer_tokens >= LEAST_TOKENS * layout.layers.len() as u64;
        let curve = if has_enough_tokens {
            miss_curve(layout, policy, &tiers.history.routes(), arena_bytes)
        } else {
            Vec::new()
        };
        let miss_rate = curve.iter().find(|point| point.bytes == arena_bytes).map(|point| point.miss_rate);
        let misses = format!("{:.1}% of the experts that an answer uses", 100.0 * miss_rate.unwrap_or(0.0));
        let verdict = match miss_rate {
            _ if arena_bytes >= ArenaLimits::of(layout).full => Verdict::HoldsAll,
            None => Verdict::TooEarly,
            Some(..HARMLESS_MISS_RATE) => Verdict::BigEnough,
            Some(_) => Verdict::MoreWouldHelp,
        };
        let summary = match verdict {
            Verdict::HoldsAll => "Every expert fits. More memory would buy nothing.".to_owned(),
            Verdict::TooEarly => format!("It is too early to tell: a verdict needs {LEAST_TOKENS} generated tokens."),
            Verdict::BigEnough => format!("It is big enough: only {misses} come from disk."),
            Verdict::MoreWouldHelp => {
                format!("More memory would help: {misses} come from disk. {}.", gains(&curve, arena_bytes))
            }
        };
        Self { verdict, summary, arena_bytes, curve }
    }
}

struct Kept {
    outlook: Outlook,
    progress: Progress,
    busy_until: Instant,
}

impl Kept {
    fn will_do(&self, arena_bytes: u64, progress: Progress) -> bool {
        let is_current = self.progress == progress && self.outlook.arena_bytes == arena_bytes;
        let is_generating = progress.last_routed.is_some_and(|at| at.elapsed() < IDLE_AFTER);
        is_current || (is_generating && Instant::now() < self.busy_until)
    }
}

/// Works an outlook out only when one is asked for, and seldom enough that asking does not slow an answer.
#[derive(Default)]
pub(super) struct LatestOutlook(Option<Kept>);

impl LatestOutlook {
    pub(super) fn get(&mut self, tiers: &Tiers, policy: PolicyKind) -> Outlook {
        let arena_bytes = tiers.ram.allocated_bytes();
        let progress = tiers.history.progress();
        if let Some(kept) = self.0.as_ref().filter(|kept| kept.will_do(arena_bytes, progress)) {
            return kept.outlook.clone();
        }
        let started = Instant::now();
        let outlook = Outlook::of(tiers, policy, arena_bytes, progress);
        let busy_until = started + started.elapsed() * KEPT_FOR_ITS_COST_TIMES;
        self.0 = Some(Kept { outlook: outlook.clone(), progress, busy_until });
        outlook
    }
}
