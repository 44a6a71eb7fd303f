//! A moving average that starts from a guess.

/// The guess counts as so many samples.
const GUESS_WEIGHT: f64 = 3.0;

#[derive(Clone, Copy)]
pub(super) struct Estimate {
    guess: f64,
    sum: f64,
    weight: f64,
}

impl Estimate {
    pub(super) fn guessing(guess: f64) -> Self {
        Self { guess, sum: 0.0, weight: 0.0 }
    }

    pub(super) fn value(&self) -> f64 {
        (self.sum + GUESS_WEIGHT * self.guess) / (self.weight + GUESS_WEIGHT)
    }

    /// About the last `window` samples count.
    pub(super) fn add(&mut self, sample: f64, window: f64) {
        self.age(window);
        self.sum += sample;
        self.weight += 1.0;
    }

    /// With no new samples it drifts back to its guess, so that a choice which once looked bad is tried again.
    pub(super) fn age(&mut self, window: f64) {
        let kept = 1.0 - 1.0 / window;
        self.sum *= kept;
        self.weight *= kept;
    }
}
