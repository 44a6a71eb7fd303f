//! What the checks share: made-up operands, and what counts as agreeing with the host.

use anyhow::{Context, Result, ensure};

use crate::engine::ggml::Ggml;
use crate::ggml_type::GgmlType;

/// Most of this is for ggml's own error, as it quantises queries for quantised keys.
const TOLERANCE: f64 = 0.03;
/// Drawing blocks is slow, so this many are repeated. It is prime, so that rows differ.
const DISTINCT_BLOCKS: usize = 61;

/// Values of many sizes, up to about 9, since sums in the wrong order differ only when they round.
pub(super) fn trial_values(count: usize, seed: u64) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    let block_scale = |index: usize| (1 + index / 32 % 7) as f32;
    (0..count).map(|index| (random.f32() - 0.5) * 2.5 * block_scale(index)).collect()
}

/// Any bytes are a valid block. This draws them until its values are neither tiny nor huge.
fn draw_block(ggml: &Ggml, kind: GgmlType, random: &mut fastrand::Rng) -> Result<Vec<u8>> {
    let mut block = vec![0; kind.block_bytes() as usize];
    loop {
        random.fill(&mut block);
        let values = ggml.dequantise(kind, &block).context("the host does not export its dequantisers")?;
        if (0.1..10.0).contains(&values[0].abs()) && values.iter().all(|value| value.abs() < 100.0) {
            return Ok(block);
        }
    }
}

pub(crate) fn made_up_blocks(ggml: &Ggml, kind: GgmlType, bytes: usize, seed: u64) -> Result<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut blocks = Vec::new();
    for _ in 0..DISTINCT_BLOCKS {
        blocks.extend(draw_block(ggml, kind, &mut random)?);
    }
    Ok(blocks.into_iter().cycle().take(bytes).collect())
}

#[derive(Clone, Copy)]
pub(super) enum Standard {
    SameBits,
    /// For `fast`, whose bits are its own.
    Near,
}

impl Standard {
    pub(super) fn judge(self, actual: &[f32], expected: &[f32]) -> Result<()> {
        let pairs = actual.iter().zip(expected);
        match self {
            Self::SameBits => {
                let is_same = pairs.clone().all(|(ours, theirs)| ours.to_bits() == theirs.to_bits());
                ensure!(is_same, "does not give this host's bits");
            }
            Self::Near => {
                let error: f64 = pairs.map(|(ours, theirs)| f64::from(ours - theirs).powi(2)).sum();
                let signal: f64 = expected.iter().map(|&value| f64::from(value).powi(2)).sum();
                ensure!(error.sqrt() <= TOLERANCE * signal.sqrt(), "is far from this host's results");
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_last_bit_is_near_but_not_the_same_and_a_nan_is_neither() {
        let expected = trial_values(100, 1);
        let mut actual = expected.clone();
        assert!(Standard::SameBits.judge(&actual, &expected).is_ok());
        actual[7] = actual[7].next_up();
        assert!(Standard::SameBits.judge(&actual, &expected).is_err());
        assert!(Standard::Near.judge(&actual, &expected).is_ok());
        for wrong in [100.0, f32::NAN] {
            actual[7] = wrong;
            assert!(Standard::Near.judge(&actual, &expected).is_err());
        }
    }
}
