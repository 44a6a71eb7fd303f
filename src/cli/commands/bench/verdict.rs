//! From paired speeds to a verdict.

use serde::{Serialize, Serializer};

/// Student's t for a two-sided 95% interval, from one degree of freedom on. Later ones are close enough to the last.
const T_95: [f64; 15] = [12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23, 2.20, 2.18, 2.16, 2.14, 2.13];

/// From worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verdict {
    Reject,
    WithinNoise,
    Promote,
}

impl Verdict {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Reject => "reject",
            Self::WithinNoise => "within noise",
            Self::Promote => "promote",
        }
    }
}

impl Serialize for Verdict {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Ratio {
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
    pub(crate) fn of(ratios: impl Iterator<Item = f64>) -> Option<Self> {
        let logs: Vec<f64> = ratios.map(f64::ln).collect();
        if logs.len() < 2 {
            return None;
        }
        let degrees_of_freedom = logs.len() - 1;
        let t = T_95[degrees_of_freedom.min(T_95.len()) - 1];
        let count = logs.len() as f64;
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
    pub(crate) fn verdict(self, noise_floor: f64) -> Verdict {
        let clears_noise = self.ratio.ln().abs() > noise_floor;
        if clears_noise && self.low > 1.0 {
            Verdict::Promote
        } else if clears_noise && self.high < 1.0 {
            Verdict::Reject
        } else {
            Verdict::WithinNoise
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
