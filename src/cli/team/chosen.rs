//! The split that a user's `-ts` and `-ngl` ask for.

use anyhow::{Context, Result, ensure};

use super::split::Offer;
use crate::planning::server_flags::{DEVICES, SPLIT_MODE, ServerFlags, TENSOR_SPLIT};

fn shares_in(text: &str) -> Result<Vec<f32>> {
    let share_in = |word: &str| word.trim().parse().ok().filter(|share: &f32| share.is_finite() && *share >= 0.0);
    let shares: Option<Vec<f32>> = text.split([',', '/']).map(share_in).collect();
    let shares = shares.filter(|shares| shares.iter().any(|&share| share > 0.0));
    shares.with_context(|| format!("-ts {text:?} is no list of shares, such as 3,1"))
}

/// As llama.cpp does it, to the last rounding.
fn deal(layers: usize, shares: &[f32]) -> Vec<usize> {
    let whole: f32 = shares.iter().sum();
    let sums = shares.iter().scan(0.0, |sum, share| {
        *sum += share;
        Some(*sum / whole)
    });
    let ends: Vec<f32> = sums.collect();
    let mut counts = vec![0; shares.len()];
    for layer in 0..layers {
        counts[ends.partition_point(|&end| end <= layer as f32 / layers as f32)] += 1;
    }
    counts
}

/// In llama.cpp's own terms, where the shares are the other machines', and the output counts as one of their layers.
fn as_in_stock(blocks: usize, remote_layers: Option<u64>, shares: &[f32]) -> Vec<usize> {
    let remote_layers = remote_layers.unwrap_or(u64::MAX).min(blocks as u64 + 1) as usize;
    let mut counts = deal(remote_layers, shares);
    if let Some(last) = counts.iter_mut().rfind(|count| **count > 0) {
        *last -= 1;
    }
    counts.insert(0, blocks - counts.iter().sum::<usize>());
    counts
}

/// How many blocks each machine takes. `None` if the user has not said.
pub(super) fn counts(given: ServerFlags, blocks: usize, offers: &[Offer]) -> Result<Option<Vec<usize>>> {
    let places_by_hand = given.given(DEVICES).is_some() || given.given(SPLIT_MODE).is_some_and(|mode| mode != "layer");
    ensure!(!places_by_hand, "--rpc chooses the devices itself. To use -dev or -sm, give --rpc after --");
    let remote_layers = given.usage()?.gpu_layers;
    let by_memory = || offers[1..].iter().map(|offer| offer.memory_bytes as f32 + 1.0).collect();
    let shares = match (given.given(TENSOR_SPLIT), remote_layers) {
        (Some(text), _) => shares_in(&text)?,
        (None, Some(_)) => by_memory(),
        (None, None) => return Ok(None),
    };
    let machines = offers.len();
    if shares.len() == machines && remote_layers.is_none() {
        return Ok(Some(deal(blocks, &shares)));
    }
    ensure!(
        shares.len() == machines - 1,
        "-ts needs {machines} shares, this machine's first. With -ngl it needs one less, for the others alone"
    );
    Ok(Some(as_in_stock(blocks, remote_layers, &shares)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_become_whole_blocks() {
        assert_eq!(deal(24, &shares_in("1, 1/1").unwrap()), [8, 8, 8]);
        assert_eq!(deal(24, &[0.0, 5.0, 19.0, 0.0]), [0, 5, 19, 0]);
        assert!(["", "0,0", "1,-1", "1,nan", "a"].iter().all(|text| shares_in(text).is_err()));
    }

    #[test]
    fn llama_cpps_own_terms_count_the_output() {
        assert_eq!(as_in_stock(24, Some(13), &[1.0]), [12, 12]);
        assert_eq!(as_in_stock(24, None, &[1.0, 1.0]), [0, 13, 11]);
        assert_eq!(as_in_stock(24, Some(0), &[1.0]), [24, 0]);
    }
}
