//! The decode speed that a machine's bandwidths allow. docs/benchmarks.md compares it with measured runs.

use serde::Serialize;

use super::sizes::Sizes;

/// One set of assumptions.
struct Outlook {
    /// What a weight costs beyond fetching it, in multiply-adds of the measured loop. It covers attention and barriers too.
    arithmetic: f64,
    /// The share of the shorter of compute and reads that hides behind the longer.
    overlap: f64,
    /// How much more than usual the model favours some experts.
    locality: f64,
}

const ARITHMETIC: f64 = 0.25;
const POOR: Outlook = Outlook { arithmetic: 2.0 * ARITHMETIC, overlap: 0.0, locality: 0.5 };
const LIKELY: Outlook = Outlook { arithmetic: ARITHMETIC, overlap: 0.5, locality: 1.0 };
const GOOD: Outlook = Outlook { arithmetic: 0.0, overlap: 1.0, locality: 1.4 };

#[derive(Serialize)]
pub struct Speed {
    pub low: f64,
    pub likely: f64,
    pub high: f64,
    pub miss_rate: f64,
    /// `disk` or `memory`: whether reads or the work in RAM take most of a token's time.
    pub limit: &'static str,
}

/// Random routes would miss in proportion to what is not cached. Real ones miss a power of that, which grows with how
/// sparse the model is. The constants are fitted to traces of four models.
fn usual_miss_rate(sizes: &Sizes, share: f64, locality: f64) -> f64 {
    let sparsity = sizes.experts as f64 / sizes.routed_per_token.max(1) as f64;
    (1.0 - share).powf((locality * (0.8 * sparsity.powf(0.63)).min(8.0)).max(1.0))
}

impl Speed {
    /// `share` of the experts are cached. Rates are per second.
    pub fn predict(
        sizes: &Sizes,
        share: f64,
        known_miss_rate: Option<f64>,
        memory: f64,
        arithmetic: f64,
        disk: f64,
    ) -> Self {
        let under = |outlook: Outlook| {
            let miss_rate = known_miss_rate.unwrap_or_else(|| usual_miss_rate(sizes, share, outlook.locality));
            let fetching = (sizes.dense_bytes_per_token + sizes.expert_bytes_per_token) as f64 / memory;
            let compute = fetching + outlook.arithmetic * sizes.weights_per_token as f64 / arithmetic;
            let reads = miss_rate * sizes.expert_bytes_per_token as f64 / disk;
            (1.0 / (compute + reads - outlook.overlap * compute.min(reads)), miss_rate, reads > compute)
        };
        let (likely, miss_rate, is_disk_bound) = under(LIKELY);
        Self {
            low: under(POOR).0,
            likely,
            high: under(GOOD).0,
            miss_rate,
            limit: if is_disk_bound { "disk" } else { "memory" },
        }
    }
}
