//! How stock's placement and L1 did on one model, with the same device memory.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A usual turn.
pub(super) const PROMPT_TOKENS: u32 = 2048;
const ANSWER_TOKENS: u32 = 512;
/// L1 changes the output's last bits, so it must win by more than noise.
const LEAST_GAIN: f64 = 1.05;

/// Tokens a second.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Speeds {
    pub decode: f64,
    pub prefill: f64,
}

impl Speeds {
    fn seconds_for_a_turn(self) -> f64 {
        f64::from(PROMPT_TOKENS) / self.prefill + f64::from(ANSWER_TOKENS) / self.decode
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Race {
    /// The file's name. With its experts' size, it tells which model this was.
    pub model: String,
    pub expert_bytes: u64,
    pub whole_layers: Speeds,
    pub l1: Speeds,
}

impl Race {
    pub(crate) fn l1_wins(&self) -> bool {
        self.whole_layers.seconds_for_a_turn() >= LEAST_GAIN * self.l1.seconds_for_a_turn()
    }
}

impl fmt::Display for Race {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { l1, whole_layers, .. } = self;
        let verdict = if self.l1_wins() { "won" } else { "did not win" };
        write!(
            formatter,
            "L1 {verdict} its race with whole layers: {:.1} tokens/s against {:.1} in decode, and {:.0} against {:.0} in a prompt",
            l1.decode, whole_layers.decode, l1.prefill, whole_layers.prefill
        )
    }
}
