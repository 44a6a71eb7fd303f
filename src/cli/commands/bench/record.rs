//! What a benchmark found, as data, as a table and as a plot.

use serde::Serialize;
use serde_json::json;

use super::trial::Sample;
use super::verdict::{Ratio, Verdict};
use crate::report::{or_unknown, percent, size, table};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Metric {
    Decode,
    Prefill,
}

impl Metric {
    fn of(self, sample: &Sample) -> Option<f64> {
        if self == Self::Decode { sample.decode } else { sample.prefill }
    }
}

#[derive(Clone, Default, Serialize)]
pub struct Arm {
    pub name: String,
    pub program: String,
    pub flags: Vec<String>,
    pub kernel: Option<String>,
    pub samples: Vec<Sample>,
    /// Against the first arm, over the rounds in which both runs count.
    pub decode: Option<Ratio>,
    pub prefill: Option<Ratio>,
    pub verdict: Option<Verdict>,
}

impl Arm {
    fn median(&self, field: impl Fn(&Sample) -> Option<f64>) -> Option<f64> {
        let mut values: Vec<f64> =
            self.samples.iter().filter(|sample| sample.faults.is_empty()).filter_map(field).collect();
        values.sort_by(f64::total_cmp);
        Some((values.get(values.len() / 2)? + values[(values.len() - 1) / 2]) / 2.0)
    }

    pub fn has_faults(&self) -> bool {
        self.samples.iter().any(|sample| !sample.faults.is_empty())
    }
}

/// The arms at one level of concurrency. The first is the base, and the second is the base again.
#[derive(Serialize)]
pub struct Comparison {
    pub level: u32,
    pub noise_floor: Option<f64>,
    pub arms: Vec<Arm>,
}

impl Comparison {
    pub fn judge(level: u32, mut arms: Vec<Arm>, metric: Metric, must_agree: bool) -> Self {
        let expected = arms[0].samples[0].output.clone();
        for arm in &mut arms {
            let expected = if must_agree { expected.clone() } else { arm.samples[0].output.clone() };
            for sample in arm.samples.iter_mut().filter(|sample| sample.output != expected) {
                sample.faults.push("its output differs from the first run's".to_owned());
            }
        }
        let (base, mut noise_floor) = (arms[0].samples.clone(), None);
        for (index, arm) in arms.iter_mut().enumerate().skip(1) {
            let pairs =
                || arm.samples.iter().zip(&base).filter(|(own, base)| own.faults.is_empty() && base.faults.is_empty());
            let ratio =
                |metric: Metric| Ratio::of(pairs().filter_map(|(own, base)| Some(metric.of(own)? / metric.of(base)?)));
            let (decode, prefill, chosen) = (ratio(Metric::Decode), ratio(Metric::Prefill), ratio(metric));
            (arm.decode, arm.prefill) = (decode, prefill);
            match chosen.zip(noise_floor) {
                _ if index == 1 => noise_floor = chosen.map(|chosen| chosen.spread),
                Some((ratio, floor)) if !arm.has_faults() => arm.verdict = Some(ratio.verdict(floor)),
                _ => arm.verdict = Some(Verdict::Reject),
            }
        }
        Self { level, noise_floor, arms }
    }

    pub fn text(&self) -> String {
        let number =
            |value: Option<f64>| or_unknown(value, |value| format!("{value:.*}", if value < 10.0 { 2 } else { 1 }));
        let ratio = |ratio: Option<Ratio>| {
            ratio.map_or(String::new(), |Ratio { ratio, low, high, .. }| format!("{ratio:.2} ({low:.2} to {high:.2})"))
        };
        let bytes = |value: Option<f64>| or_unknown(value, |bytes| size(bytes as u64));
        let row = |arm: &Arm| {
            [
                arm.name.clone(),
                number(arm.median(|sample| sample.decode)),
                ratio(arm.decode),
                number(arm.median(|sample| sample.prefill)),
                ratio(arm.prefill),
                number(arm.median(|sample| Some(sample.first_request_seconds))),
                arm.median(|sample| sample.hit_rate).map_or(String::new(), percent),
                arm.median(|sample| Some(sample.expert_seconds? / sample.busy_seconds)).map_or(String::new(), percent),
                bytes(arm.median(|sample| Some(sample.disk_bytes? as f64))),
                bytes(arm.median(|sample| Some(sample.peak_memory_bytes? as f64))),
                json!(arm.verdict).as_str().unwrap_or_default().to_owned(),
            ]
        };
        let heading = [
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
        let rows: Vec<_> = [heading.map(String::from)].into_iter().chain(self.arms.iter().map(row)).collect();
        let mut text = format!(
            "{} at once, with a noise floor of {}\n\n{}",
            self.level,
            or_unknown(self.noise_floor, percent),
            table(&rows)
        );
        for (arm, sample) in self.arms.iter().flat_map(|arm| arm.samples.iter().map(move |sample| (arm, sample))) {
            text.extend(
                sample
                    .faults
                    .iter()
                    .map(|fault| format!("Round {} of {} does not count: {fault}\n", sample.round, arm.name)),
            );
        }
        text
    }
}

/// An SVG with a bar for each arm's median, and a tick for each of its runs.
pub fn plot(comparisons: &[Comparison], metric: Metric) -> String {
    const ROW: usize = 40;
    const WIDTH: f64 = 560.0;
    let arms: Vec<_> = comparisons.iter().flat_map(|found| found.arms.iter().map(|arm| (found.level, arm))).collect();
    let top = arms
        .iter()
        .flat_map(|(_, arm)| &arm.samples)
        .filter_map(|sample| metric.of(sample))
        .fold(f64::MIN_POSITIVE, f64::max);
    let mut shapes = String::new();
    for (row, (level, arm)) in arms.iter().enumerate() {
        let (y, median) = (ROW * row + 20, arm.median(|sample| metric.of(sample)).unwrap_or(0.0));
        let name = arm.name.replace('&', "&amp;").replace('<', "&lt;").replace(char::is_control, " ");
        let level = if comparisons.len() > 1 { format!(", {level} at once") } else { String::new() };
        shapes += &format!("<text x='10' y='{y}'>{name}{level}: {median:.1} tokens/s</text>\n");
        shapes +=
            &format!("<rect x='10' y='{}' width='{:.0}' height='14' fill='#60a5fa'/>\n", y + 5, WIDTH * median / top);
        for speed in arm.samples.iter().filter_map(|sample| metric.of(sample)) {
            shapes += &format!("<rect x='{:.0}' y='{}' width='1' height='14'/>\n", 10.0 + WIDTH * speed / top, y + 5);
        }
    }
    let frame = format!("width='{}' height='{}'", WIDTH + 20.0, ROW * arms.len() + 10);
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' {frame} font-family='sans-serif' font-size='13'>\n<rect {frame} fill='white'/>\n{shapes}</svg>\n"
    )
}
