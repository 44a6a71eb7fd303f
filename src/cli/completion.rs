//! The requests that measurements are made with.

use serde_json::{Value, json};

pub(crate) const PROMPTS: [&str; 3] = [
    "Write a function that finds the longest run of equal items in a list, and explain how you would test it.",
    "A ferry leaves at ten past seven and takes fifty minutes. Plan a day on the island for two people with bicycles.",
    "Warum gefriert ein See von oben nach unten? Beschreibe es so, dass ein Kind es versteht.",
];

/// A greedy request for exactly `tokens` tokens after each prompt.
#[derive(Default)]
pub(crate) struct Completion {
    /// The server runs them in one batch.
    pub prompts: Vec<Vec<u64>>,
    pub tokens: u32,
    pub with_probabilities: bool,
    pub reuses_cached_prompt: bool,
    pub slot: Option<u32>,
}

impl Completion {
    pub(crate) fn body(&self) -> Value {
        let mut body = json!({
            "prompt": self.prompts,
            "n_predict": self.tokens,
            "temperature": 0,
            "ignore_eos": true,
            "cache_prompt": self.reuses_cached_prompt,
            "return_tokens": true,
            "n_probs": u8::from(self.with_probabilities),
        });
        if let Some(slot) = self.slot {
            body["id_slot"] = json!(slot);
        }
        body
    }

    /// The tokens that the server has to read and write.
    pub(crate) fn total_tokens(&self) -> u32 {
        self.prompts.iter().map(|prompt| prompt.len() as u32 + self.tokens).sum()
    }
}
