//! The decode speed that a machine's bandwidths allow. docs/benchmarks.md compares it with measured runs.

use serde::Serialize;

use super::sizes::Sizes;
use super::types::TypeInUse;
use crate::machine::{Machine, rates};

/// One set of assumptions.
pub(crate) struct Outlook {
    /// A token's work in RAM, as a multiple of the usual.
    pub work: f64,
    /// The share of the shorter of compute and reads that hides behind the longer.
    overlap: f64,
    /// How much more than usual the model favours some experts. At 0 it routes evenly.
    pub locality: f64,
}

impl Outlook {
    /// The time that compute and reads take together.
    pub(crate) fn overlapped(&self, compute: f64, reads: f64) -> f64 {
        compute + reads - self.overlap * compute.min(reads)
    }
}

pub(super) const POOR: Outlook = Outlook { work: 1.5, overlap: 0.0, locality: 0.0 };
pub(crate) const LIKELY: Outlook = Outlook { work: 1.0, overlap: 0.5, locality: 1.0 };
pub(super) const GOOD: Outlook = Outlook { work: 0.7, overlap: 1.0, locality: 1.4 };
/// How much longer the host's products take than the timed ones, which never wait for each other.
const PRODUCT_OVERHEAD: f64 = 1.05;
/// A layer's attention, small operations and barriers, in multiply-adds of the measured loop on one core.
const LAYER_ARITHMETIC: f64 = 250_000.0;
/// What a weight with no kernel to time costs beyond fetching it, in multiply-adds of the measured loop.
const ARITHMETIC: f64 = 0.1;
/// A type with less than this share of a token's bytes is not worth timing.
const LEAST_SHARE: f64 = 0.02;

/// How fast a token's weights can be multiplied, in bytes a second, if `tokens` tokens share each fetch of them. The
/// other rates are per second too.
pub(crate) fn product_rate(machine: &Machine, sizes: &Sizes, memory: f64, arithmetic: f64, tokens: u8) -> f64 {
    let weights = rates::sample_weights(machine);
    let memory = memory * f64::from(tokens);
    let mut seconds_per_byte = 0.0;
    for &TypeInUse { kind, width, row_bytes, share } in &sizes.types {
        let timed = if share >= LEAST_SHARE { rates::products(&weights, kind, width, row_bytes, tokens) } else { None };
        let estimated = 1.0 / memory + ARITHMETIC * width as f64 / row_bytes as f64 / arithmetic;
        seconds_per_byte += share * timed.map_or(estimated, f64::recip);
    }
    memory.min(1.0 / seconds_per_byte)
}

/// A token's usual work in RAM, in seconds.
pub(crate) fn compute_time(machine: &Machine, sizes: &Sizes, products: f64, arithmetic: f64) -> f64 {
    let bytes = (sizes.dense_bytes_per_token + sizes.expert_bytes_per_token) as f64;
    PRODUCT_OVERHEAD * bytes / products + sizes.moe_layers as f64 * LAYER_ARITHMETIC * machine.cores as f64 / arithmetic
}

/// What takes most of a token's time.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Limit {
    Disk,
    Memory,
}

/// The prediction under one outlook.
struct Estimate {
    tokens_per_second: f64,
    miss_rate: f64,
    limit: Limit,
}

#[derive(Serialize)]
pub(crate) struct Speed {
    pub low: f64,
    pub likely: f64,
    pub high: f64,
    pub miss_rate: f64,
    pub limit: Limit,
}

/// Random routes would miss in proportion to what is not cached. Real ones miss a power of that, which grows with how
/// sparse the model is. The constants are fitted to traces of four models.
pub(crate) fn usual_miss_rate(sizes: &Sizes, share: f64, locality: f64) -> f64 {
    let sparsity = sizes.experts as f64 / sizes.routed_per_token.max(1) as f64;
    let usual_power = (0.8 * sparsity.powf(0.63)).min(8.0);
    (1.0 - share).powf((locality * usual_power).max(1.0))
}

impl Speed {
    /// `share` of the experts are cached. `compute` is in seconds, and `disk` in bytes a second.
    pub(crate) fn predict(sizes: &Sizes, share: f64, known_miss_rate: Option<f64>, compute: f64, disk: f64) -> Self {
        let under = |outlook: Outlook| {
            let miss_rate = known_miss_rate.unwrap_or_else(|| usual_miss_rate(sizes, share, outlook.locality));
            let compute = outlook.work * compute;
            let reads = miss_rate * sizes.expert_bytes_per_token as f64 / disk;
            let seconds = outlook.overlapped(compute, reads);
            let limit = if reads > compute { Limit::Disk } else { Limit::Memory };
            Estimate { tokens_per_second: 1.0 / seconds, miss_rate, limit }
        };
        let likely = under(LIKELY);
        Self {
            low: under(POOR).tokens_per_second,
            likely: likely.tokens_per_second,
            high: under(GOOD).tokens_per_second,
            miss_rate: likely.miss_rate,
            limit: likely.limit,
        }
    }
}
