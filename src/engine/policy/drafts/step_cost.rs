//! What a step with a draft costs here. Its tokens share the dense weights and some experts, so n of them take as long
//! as a plain step times a power of n.

use super::estimate::Estimate;

/// With the token before it, that is the longest decode batch.
pub(crate) const LONGEST_DRAFT: usize = 31;
const USUAL_POWER: f64 = 0.6;
/// A step can stall for reasons of its own.
const MOST_POWER: f64 = 1.5;
/// Up to this length, tokens share fewer experts than longer drafts would suggest.
const SHORT_DRAFT: usize = 3;
const WINDOW: f64 = 16.0;
/// In plain steps.
const MEMORY: f64 = 256.0;
const PLAIN_STEPS_NEEDED: u32 = 3;
/// A draft must promise this much, since its rejected tokens also push other experts out.
const LEAST_GAIN: f64 = 1.1;

pub(super) struct StepCost {
    plain_seconds: f64,
    plain_steps: u32,
    power: Estimate,
    short_power: Estimate,
}

impl StepCost {
    pub(super) fn new() -> Self {
        let power = Estimate::guessing(USUAL_POWER);
        Self { plain_seconds: 0.0, plain_steps: 0, power, short_power: power }
    }

    pub(super) fn note(&mut self, drafted: usize, seconds: f64) {
        if drafted == 0 {
            self.plain_steps = self.plain_steps.saturating_add(1);
            self.plain_seconds += (seconds - self.plain_seconds) / f64::from(self.plain_steps).min(WINDOW);
            self.power.age(MEMORY);
            self.short_power.age(MEMORY);
        } else {
            let power = (seconds / self.plain_seconds).log((drafted + 1) as f64).clamp(0.0, MOST_POWER);
            self.power.add(power, WINDOW);
            if drafted <= SHORT_DRAFT {
                self.short_power.add(power, WINDOW);
            }
        }
    }

    /// In plain steps.
    fn of(&self, length: usize) -> f64 {
        let of_its_start = ((length.min(SHORT_DRAFT) + 1) as f64).powf(self.short_power.value());
        ((length + 1) as f64).powf(self.power.value()).max(of_its_start)
    }

    /// The length, up to `most`, that gives most tokens a second. `chance` is each place's, if those before it are right.
    pub(super) fn best_length(&self, most: usize, chance: impl Fn(usize) -> f64) -> usize {
        if self.plain_steps < PLAIN_STEPS_NEEDED {
            return 0;
        }
        let mut best_length = 0;
        let mut best_gain = LEAST_GAIN;
        let mut all_right = 1.0;
        let mut tokens = 1.0;
        for length in 1..=most.min(LONGEST_DRAFT) {
            all_right *= chance(length - 1);
            tokens += all_right;
            let gain = tokens / self.of(length);
            if gain > best_gain {
                best_length = length;
                best_gain = gain;
            }
        }
        best_length
    }
}
