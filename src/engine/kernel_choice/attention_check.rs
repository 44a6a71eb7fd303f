//! Checks an attention kernel against the host's own op, by computing one node with it and one without.

use std::ptr::null_mut;

use anyhow::{Context, Result};

use super::trial::{Standard, trial_values};
use crate::engine::ggml::{Ggml, Tensor};
use crate::ggml_type::GgmlType;
use crate::kernels::attention::{self, CacheFormat, Order};

const HEADS: usize = 4;
const KV_HEADS: usize = 2;
const SOFTCAP: f32 = 30.0;
/// A sink rounds in one way below the largest score and in another above, and shows most when it is near.
const SINKS: [f32; HEADS] = [2.1, 6.4, 8.3, 10.2];
const FIRST_TILE: usize = 64;

struct Sizes {
    tokens: usize,
    positions: usize,
}

/// ggml splits the cache for the first, goes by position for the second, and by tile for the last.
const TRIALS: [Sizes; 3] =
    [Sizes { tokens: 1, positions: 530 }, Sizes { tokens: 60, positions: 70 }, Sizes { tokens: 66, positions: 200 }];

/// All that decides how attention rounds, apart from the size of the batch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct AttentionKind {
    pub key_type: GgmlType,
    pub value_type: GgmlType,
    pub key_width: usize,
    pub value_width: usize,
    pub has_softcap: bool,
    pub has_sinks: bool,
}

/// The first tile is all visible. After it there is a mix of visible, hidden and biased positions.
fn trial_mask(&Sizes { tokens, positions }: &Sizes) -> Vec<f32> {
    const CHOICES: [f32; 4] = [0.0, 0.0, f32::NEG_INFINITY, -1.37];
    let mut random = fastrand::Rng::with_seed(0);
    let bias = |index| if index % positions < FIRST_TILE { 0.0 } else { CHOICES[random.usize(..CHOICES.len())] };
    (0..tokens * positions).map(bias).collect()
}

fn compute(ggml: &Ggml, kind: AttentionKind, sizes: &Sizes, mark: &dyn Fn(&mut Tensor)) -> Result<Vec<f32>> {
    let api = ggml.attention.as_ref().context("the host does not export its attention")?;
    let AttentionKind { key_type, value_type, key_width, value_width, .. } = kind;
    let &Sizes { tokens, positions } = sizes;
    let queries = trial_values(key_width * tokens * HEADS, 1);
    let keys = ggml.quantise(key_type, &trial_values(key_width * positions * KV_HEADS, 2), key_width);
    let values = ggml.quantise(value_type, &trial_values(value_width * positions * KV_HEADS, 3), value_width);
    let mask = ggml.quantise(GgmlType::F16, &trial_mask(sizes), positions);

    let scratch = ggml.scratch();
    let queries = scratch.tensor_over(&queries, GgmlType::F32, [key_width, tokens, HEADS]);
    let keys = scratch.tensor_over(&keys, key_type, [key_width, positions, KV_HEADS]);
    let values = scratch.tensor_over(&values, value_type, [value_width, positions, KV_HEADS]);
    let mask = scratch.tensor_over(&mask, GgmlType::F16, [positions, tokens, 1]);
    let sinks = if kind.has_sinks { scratch.tensor_over(&SINKS, GgmlType::F32, [HEADS, 1, 1]) } else { null_mut() };
    // Scores then spread over a few units, so that many positions have weight.
    let scale = 0.3 / (key_width as f32).sqrt();
    let softcap = if kind.has_softcap { SOFTCAP } else { 0.0 };
    // SAFETY: the shapes suit the op, and the operands are whole.
    unsafe {
        let node = api.ggml_flash_attn_ext(scratch.context, queries, keys, values, mask, scale, 0.0, softcap);
        api.ggml_flash_attn_ext_add_sinks(node, sinks);
        mark(&mut *node);
        ggml.evaluate(&scratch, node)
    }
}

/// `mark` has the host's op hand a node to the kernel with so many lanes.
pub(super) fn check(
    ggml: &Ggml,
    kind: AttentionKind,
    lanes: u32,
    standard: Standard,
    mark: &dyn Fn(&mut Tensor),
) -> Result<()> {
    CacheFormat::from_number(kind.key_type.number())?;
    CacheFormat::from_number(kind.value_type.number())?;
    attention::find(lanes, Order::ByPosition, kind.key_width, kind.value_width)?;
    for sizes in &TRIALS {
        let expected = compute(ggml, kind, sizes, &|_| {})?;
        let actual = compute(ggml, kind, sizes, mark)?;
        standard.judge(&actual, &expected).map_err(|objection| anyhow::anyhow!("ours {objection}"))?;
    }
    Ok(())
}
