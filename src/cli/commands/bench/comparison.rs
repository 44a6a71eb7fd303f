//! The arms of a race, and how each compares with the base.

use serde::Serialize;

use super::trial::Sample;
use super::verdict::{Ratio, Verdict};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Metric {
    Decode,
    Prefill,
}

impl Metric {
    pub(crate) fn of(self, sample: &Sample) -> Option<f64> {
        match self {
            Self::Decode => sample.decode,
            Self::Prefill => sample.prefill,
        }
    }
}

#[derive(Clone, Default, Serialize)]
pub(crate) struct Arm {
    pub name: String,
    pub program: String,
    pub flags: Vec<String>,
    pub kernel: Option<String>,
    pub samples: Vec<Sample>,
    /// Why it could not run. It has no samples from that round on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// Against the first arm, over the rounds in which both runs count.
    pub decode: Option<Ratio>,
    pub prefill: Option<Ratio>,
    pub verdict: Option<Verdict>,
}

impl Arm {
    /// Over the runs that count.
    pub(crate) fn median(&self, field: impl Fn(&Sample) -> Option<f64>) -> Option<f64> {
        let mut values: Vec<f64> =
            self.samples.iter().filter(|sample| sample.faults.is_empty()).filter_map(field).collect();
        if values.is_empty() {
            return None;
        }
        values.sort_by(f64::total_cmp);
        Some((values[values.len() / 2] + values[(values.len() - 1) / 2]) / 2.0)
    }

    pub(crate) fn has_faults(&self) -> bool {
        self.failure.is_some() || self.samples.iter().any(|sample| !sample.faults.is_empty())
    }

    fn first_output(&self) -> Option<String> {
        self.samples.first().map(|sample| sample.output.clone())
    }

    fn require_output(&mut self, expected: &str) {
        for sample in &mut self.samples {
            if sample.output != expected {
                sample.faults.push("its output differs from the first run's".to_owned());
            }
        }
    }

    fn ratio_to(&self, base: &Arm, metric: Metric) -> Option<Ratio> {
        let pairs = self.samples.iter().zip(&base.samples);
        let counted = pairs.filter(|(own, base)| own.faults.is_empty() && base.faults.is_empty());
        Ratio::of(counted.filter_map(|(own, base)| Some(metric.of(own)? / metric.of(base)?)))
    }
}

/// Whose first run each run's output must equal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Agreement {
    WithBase,
    WithItself,
}

/// The arms at one level of concurrency. The first is the base, and the second is the base again.
#[derive(Serialize)]
pub(crate) struct Comparison {
    pub level: u32,
    pub noise_floor: Option<f64>,
    pub arms: Vec<Arm>,
}

impl Comparison {
    pub(crate) fn judge(level: u32, mut arms: Vec<Arm>, metric: Metric, agreement: Agreement) -> Self {
        let base_output = arms[0].first_output();
        for arm in &mut arms {
            let expected = match agreement {
                Agreement::WithBase => base_output.clone(),
                Agreement::WithItself => arm.first_output(),
            };
            if let Some(expected) = expected {
                arm.require_output(&expected);
            }
        }
        let base = arms[0].clone();
        for arm in &mut arms[1..] {
            arm.decode = arm.ratio_to(&base, Metric::Decode);
            arm.prefill = arm.ratio_to(&base, Metric::Prefill);
        }
        let noise_floor = arms[1].ratio_to(&base, metric).map(|ratio| ratio.spread);
        for arm in &mut arms[2..] {
            arm.verdict = match (arm.ratio_to(&base, metric), noise_floor) {
                (Some(ratio), Some(floor)) if !arm.has_faults() => Some(ratio.verdict(floor)),
                _ => Some(Verdict::Reject),
            };
        }
        Self { level, noise_floor, arms }
    }

    pub(crate) fn challengers(&self) -> &[Arm] {
        &self.arms[2..]
    }
}
