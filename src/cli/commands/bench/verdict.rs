//! From paired speeds to a verdict.

use serde::Serialize;

/// Student's t for a two-sided 95% interval, from one degree of freedom on. Later ones are close enough to the last.
const T_95: [f64; 15] = [12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23, 2.20, 2.18, 2.16, 2.14, 2.13];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Verdict {
    #[serde(rename = "promote")]
    Promote,
    #[serde(rename = "reject")]
    Reject,
    #[serde(rename = "within noise")]
    WithinNoise,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Ratio {
    /// The geometric mean over the pairs, and its 95% interval.
    pub ratio: f64,
    pub low: f64,
    pub high: f64,
    /// The root mean square of the logarithms: for an arm against itself, the noise floor.
    #[serde(skip)]
    pub spread: f64,
}

impl Ratio {
    /// `None` with fewer than two pairs.
    pub fn of(ratios: impl Iterator<Item = f64>) -> Option<Self> {
        let logs: Vec<f64> = ratios.map(f64::ln).collect();
        let (t, count) = (T_95[logs.len().checked_sub(2)?.min(T_95.len() - 1)], logs.len() as f64);
        let mean = logs.iter().sum::<f64>() / count;
        let squares_about = |centre: f64| logs.iter().map(|log| (log - centre).powi(2)).sum::<f64>();
        let margin = t * (squares_about(mean) / (count - 1.0) / count).sqrt();
        Some(Self {
            ratio: mean.exp(),
            low: (mean - margin).exp(),
            high: (mean + margin).exp(),
            spread: (squares_about(0.0) / count).sqrt(),
        })
    }

    /// A difference counts if its interval leaves out 1, and it is larger than an arm's difference from itself.
    pub fn verdict(self, noise_floor: f64) -> Verdict {
        match self.ratio.ln().abs() > noise_floor {
            true if self.low > 1.0 => Verdict::Promote,
            true if self.high < 1.0 => Verdict::Reject,
            _ => Verdict::WithinNoise,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_must_clear_both_its_interval_and_the_noise() {
        let verdict = |ratios: [f64; 3], noise| Ratio::of(ratios.into_iter()).unwrap().verdict(noise);
        assert_eq!(verdict([1.20, 1.22, 1.21], 0.02), Verdict::Promote);
        assert_eq!(verdict([0.80, 0.82, 0.81], 0.02), Verdict::Reject);
        assert_eq!(verdict([1.20, 1.22, 1.21], 0.25), Verdict::WithinNoise);
        assert_eq!(verdict([0.9, 1.6, 1.3], 0.02), Verdict::WithinNoise);
        assert!(Ratio::of([2.0].into_iter()).is_none());
    }

    #[test]
    fn the_interval_is_students() {
        // The logarithms 1, 2 and 3 have a mean of 2 and a standard error of 1 / sqrt(3).
        let Ratio { ratio, high, .. } = Ratio::of([1.0, 2.0, 3.0].map(f64::exp).into_iter()).unwrap();
        assert!((ratio.ln() - 2.0).abs() < 1e-9 && (high.ln() - 4.4826).abs() < 1e-3);
    }
}
