//! The time from a prompt to its first token. Its constants were fitted to resident runs.

use expert_arena::internal::sizing::PromptShape;
use serde::Serialize;

use super::attention::Attention;
use super::budgets::Budgets;
use super::sizes::Sizes;
use super::speed::{GOOD, LIKELY, Limit, Outlook, POOR};
use expert_arena::internal::gguf::header::Header;

/// About as many tokens as an expert gets from a micro-batch.
pub(crate) const BATCH_TOKENS: u8 = 32;
/// The default of `--ubatch-size`.
const MICRO_BATCH_TOKENS: u64 = 512;
/// A token carries its residual and the experts' input from one layer to the next, as floats.
const CARRIED_BYTES_PER_VALUE: u64 = 8;
/// What a multiply-add of attention costs, in those of the timed products.
const ATTENTION_COST: f64 = 2.3;

/// In bytes a second.
#[derive(Clone, Copy)]
pub(crate) struct PromptRates {
    pub products: f64,
    pub disk: f64,
}

/// For a server whose arena is full.
#[derive(Serialize)]
pub(crate) struct FirstToken {
    pub prompt_tokens: u64,
    pub passes: u64,
    pub read_bytes: u64,
    pub low_seconds: f64,
    pub likely_seconds: f64,
    pub high_seconds: f64,
    pub limit: Limit,
}

fn passes(header: &Header, sizes: &Sizes, budgets: &Budgets, tokens: u64) -> u64 {
    let prompt = PromptShape {
        tokens,
        micro_batch_tokens: MICRO_BATCH_TOKENS,
        carry_bytes_per_token: CARRIED_BYTES_PER_VALUE * header.model_number("embedding_length").unwrap_or(0),
        layers: sizes.moe_layers,
        experts: sizes.experts,
    };
    prompt.passes(budgets.l2_bytes, sizes.arena)
}

/// Of the experts, if routes were random.
fn share_used(sizes: &Sizes, tokens: f64) -> f64 {
    let share_per_token = sizes.routed_per_token as f64 / sizes.experts.max(1) as f64;
    1.0 - (1.0 - share_per_token).powf(tokens)
}

fn compute_seconds(header: &Header, sizes: &Sizes, tokens: f64, products: f64) -> f64 {
    let bytes_per_token = (sizes.dense_bytes_per_token + sizes.expert_bytes_per_token) as f64;
    let bytes_per_weight = bytes_per_token / sizes.weights_per_token.max(1) as f64;
    // Only the last token goes through the output matrix.
    let product_bytes = tokens * (sizes.block_bytes_per_token + sizes.expert_bytes_per_token) as f64;
    let pairs_of_tokens = tokens * tokens / 2.0;
    let attention = Attention::of(header).map_or(0.0, |attention| pairs_of_tokens * attention.multiply_adds_per_pair());
    (product_bytes + ATTENTION_COST * attention * bytes_per_weight) / products
}

impl FirstToken {
    pub(crate) fn predict(header: &Header, sizes: &Sizes, budgets: &Budgets, tokens: u64, rates: PromptRates) -> Self {
        let passes = passes(header, sizes, budgets, tokens);
        let missing_bytes = sizes.expert_bytes as f64 * (1.0 - budgets.share_cached);
        let read_bytes = passes as f64 * missing_bytes * share_used(sizes, tokens as f64 / passes as f64);
        let reads = read_bytes / rates.disk;
        let compute = compute_seconds(header, sizes, tokens as f64, rates.products);
        let under = |outlook: Outlook| outlook.overlapped(outlook.work * compute, reads);
        Self {
            prompt_tokens: tokens,
            passes,
            read_bytes: read_bytes as u64,
            low_seconds: under(GOOD),
            likely_seconds: under(LIKELY),
            high_seconds: under(POOR),
            limit: if reads > compute { Limit::Disk } else { Limit::Memory },
        }
    }
}
