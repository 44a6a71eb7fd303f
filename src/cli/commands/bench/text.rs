//! A comparison as a table.

use super::comparison::{Arm, Comparison};
use super::verdict::{Ratio, Verdict};
use crate::report::{MIB, or_unknown, percent, size, table};

const HEADING: [&str; 11] = [
    "Arm",
    "Decode/s",
    "Ratio",
    "Prefill/s",
    "Ratio",
    "First request, s",
    "Hits",
    "In experts",
    "Read",
    "Peak",
    "Verdict",
];

const NOTHING_READ: &str = "The first arm read nothing from disk while it was timed, so this race is in memory. \
                            For a model that is larger than memory, add --free-mib\n";

fn number(value: f64) -> String {
    if value < 10.0 { format!("{value:.2}") } else { format!("{value:.1}") }
}

fn ratio(Ratio { ratio, low, high, .. }: Ratio) -> String {
    format!("{ratio:.2} ({low:.2} to {high:.2})")
}

fn row(arm: &Arm) -> [String; 11] {
    let bytes = |bytes: f64| size(bytes as u64);
    [
        arm.name.clone(),
        or_unknown(arm.median(|sample| sample.decode), number),
        arm.decode.map(ratio).unwrap_or_default(),
        or_unknown(arm.median(|sample| sample.prefill), number),
        arm.prefill.map(ratio).unwrap_or_default(),
        or_unknown(arm.median(|sample| Some(sample.first_request_seconds)), number),
        arm.median(|sample| sample.hit_rate).map(percent).unwrap_or_default(),
        arm.median(|sample| Some(sample.expert_seconds? / sample.busy_seconds)).map(percent).unwrap_or_default(),
        or_unknown(arm.median(|sample| Some(sample.disk_bytes? as f64)), bytes),
        or_unknown(arm.median(|sample| Some(sample.peak_memory_bytes? as f64)), bytes),
        arm.verdict.map(Verdict::name).unwrap_or_default().to_owned(),
    ]
}

/// The first turn, the middle one and the last.
fn turn_rows(arm: &Arm) -> Vec<[String; 5]> {
    let Some(turns) = arm.samples.first().map(|sample| &sample.turns).filter(|turns| !turns.is_empty()) else {
        return Vec::new();
    };
    let mut shown = vec![0, turns.len() / 2, turns.len() - 1];
    shown.dedup();
    let row = |index: usize| {
        [
            arm.name.clone(),
            (index + 1).to_string(),
            turns[index].depth.to_string(),
            or_unknown(arm.median(|sample| Some(sample.turns[index].first_token_seconds)), number),
            or_unknown(arm.median(|sample| sample.turns[index].decode), number),
        ]
    };
    shown.into_iter().map(row).collect()
}

pub(crate) fn of(comparison: &Comparison) -> String {
    let Comparison { level, noise_floor, arms } = comparison;
    let mut text = format!("{level} at once, with a noise floor of {}\n\n", or_unknown(*noise_floor, percent));
    text += &table(HEADING, arms.iter().map(row));
    let turns: Vec<_> = arms.iter().flat_map(turn_rows).collect();
    if !turns.is_empty() {
        text += "\n";
        text += &table(["Arm", "Turn", "Depth", "First token, s", "Decode/s"], turns);
    }
    if arms[0].median(|sample| Some(sample.disk_bytes? as f64)).is_some_and(|bytes| bytes < MIB as f64) {
        text += NOTHING_READ;
    }
    for arm in arms {
        for sample in &arm.samples {
            for fault in &sample.faults {
                text += &format!("Round {} of {} does not count: {fault}\n", sample.round, arm.name);
            }
        }
    }
    text
}
