//! How fast the CPU and the RAM are, with all cores at work.

use std::hint::black_box;
use std::time::{Duration, Instant};

use expert_arena::internal::{GgmlType, SampleWeights};

use super::description::Machine;
use crate::report::MIB;

/// More than any CPU cache holds.
const SAMPLE_BYTES: u64 = 512 * MIB;
const PASSES: u32 = 5;
const ARITHMETIC_TIME: Duration = Duration::from_millis(300);

fn sample_bytes(machine: &Machine) -> usize {
    SAMPLE_BYTES.min(machine.available_memory_bytes / 4).max(1) as usize
}

/// A share for each core.
pub(crate) fn sample_weights(machine: &Machine) -> Vec<SampleWeights> {
    (0..machine.cores).map(|_| SampleWeights::new(sample_bytes(machine) / machine.cores)).collect()
}

/// Reads one word of each cache line. One stream would leave bandwidth unused, as the CPU does not fetch across pages.
fn read_in_four_streams(words: &[u64]) -> u64 {
    let lines = words.as_chunks::<8>().0;
    let length = lines.len() / 4;
    let streams: [_; 4] = std::array::from_fn(|stream| &lines[stream * length..][..length]);
    (0..length).map(|at| streams.iter().map(|stream| stream[at][0]).sum::<u64>()).sum()
}

/// Bytes a second that can be read from RAM, in the best of several passes.
pub(crate) fn memory(machine: &Machine) -> f64 {
    let words = vec![1_u64; sample_bytes(machine).div_ceil(8)];
    let mut best = 0.0_f64;
    for _ in 0..PASSES {
        let started = Instant::now();
        std::thread::scope(|scope| {
            for share in words.chunks(words.len().div_ceil(machine.cores)) {
                scope.spawn(move || black_box(read_in_four_streams(share)));
            }
        });
        best = best.max(size_of_val(&words[..]) as f64 / started.elapsed().as_secs_f64());
    }
    best
}

fn arithmetic_on_one_core() -> f64 {
    let bytes = [3_i8; 4096];
    let mut done = 0;
    let started = Instant::now();
    while started.elapsed() < ARITHMETIC_TIME {
        let pairs = black_box(&bytes).iter().zip(black_box(&bytes));
        black_box(pairs.map(|(&a, &b)| i32::from(a) * i32::from(b)).sum::<i32>());
        done += bytes.len();
    }
    done as f64 / started.elapsed().as_secs_f64()
}

/// Multiply-adds of bytes a second, in a plain loop that stays in the CPU's cache.
pub(crate) fn arithmetic(machine: &Machine) -> f64 {
    std::thread::scope(|scope| {
        let cores: Vec<_> = (0..machine.cores).map(|_| scope.spawn(arithmetic_on_one_core)).collect();
        cores.into_iter().flat_map(|core| core.join()).sum()
    })
}

/// Bytes a second of one type that can be multiplied by a token, in batches of `tokens`, if the type has a kernel here.
pub(crate) fn products(
    shares: &[SampleWeights],
    kind: GgmlType,
    width: u64,
    row_bytes: u64,
    tokens: u8,
) -> Option<f64> {
    let on_one_core =
        |share: &SampleWeights| share.measure_batch(kind.number(), width as usize, row_bytes as usize, tokens).ok();
    let mut best = 0.0_f64;
    for _ in 0..PASSES {
        let rate = std::thread::scope(|scope| {
            let cores: Vec<_> = shares.iter().map(|share| scope.spawn(|| on_one_core(share))).collect();
            cores.into_iter().map(|core| core.join().ok()?).sum::<Option<f64>>()
        });
        best = best.max(rate?);
    }
    (best > 0.0).then_some(best)
}
