//! A comparison as a table.

use super::comparison::{Arm, Comparison};
use super::verdict::{Ratio, Verdict};
use crate::report::{or_unknown, percent, size, table};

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

pub(crate) fn of(comparison: &Comparison) -> String {
    let Comparison { level, noise_floor, arms } = comparison;
    let mut text = format!("{level} at once, with a noise floor of {}\n\n", or_unknown(*noise_floor, percent));
    text += &table(HEADING, arms.iter().map(row));
    for arm in arms {
        for sample in &arm.samples {
            for fault in &sample.faults {
                text += &format!("Round {} of {} does not count: {fault}\n", sample.round, arm.name);
            }
        }
    }
    text
}
