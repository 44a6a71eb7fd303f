//! A profile, and how it is shown.

use serde::Serialize;

use crate::report::{or_unknown, percent, rate, size, table};

/// For one generated token, or for a whole prompt.
#[derive(Serialize)]
pub(super) struct Stage {
    name: &'static str,
    pub seconds: f64,
    pub bytes: f64,
    /// The measured bandwidth that bounds it, and the time that its bytes take at that rate.
    limit_bytes_per_second: Option<f64>,
    limit_seconds: Option<f64>,
}

impl Stage {
    pub(super) fn new(name: &'static str, seconds: f64, bytes: f64, limit: Option<f64>) -> Self {
        Self { name, seconds, bytes, limit_bytes_per_second: limit, limit_seconds: limit.map(|limit| bytes / limit) }
    }
}

#[derive(Serialize)]
pub(super) struct PromptProfile {
    pub tokens: f64,
    pub seconds: f64,
    /// What was read, as a multiple of all the experts' bytes.
    pub reads_of_experts: f64,
    pub stages: Vec<Stage>,
}

#[derive(Serialize)]
pub(super) struct DraftProfile {
    /// An estimate, as a multiple of the speed without them.
    pub speed: f64,
    pub are_losing: bool,
}

#[derive(Serialize)]
pub(super) struct Profile {
    pub tokens: f64,
    pub seconds_per_token: f64,
    pub hit_rate: f64,
    pub stages: Vec<Stage>,
    pub drafts: Option<DraftProfile>,
    pub prompt: Option<PromptProfile>,
}

fn stage_table(title: &str, stages: &[Stage], whole_seconds: f64) -> String {
    let millis = |seconds: f64| format!("{:.2}", 1000.0 * seconds);
    let row = |stage: &Stage| {
        [
            stage.name.replace('_', " "),
            millis(stage.seconds),
            percent(stage.seconds / whole_seconds),
            size(stage.bytes as u64),
            or_unknown(stage.limit_bytes_per_second, rate),
            or_unknown(stage.limit_seconds, millis),
        ]
    };
    table([title, "ms", "Share", "Bytes", "Measured limit", "ms at the limit"], stages.iter().map(row))
}

impl Profile {
    pub(super) fn text(&self) -> String {
        let speed = 1.0 / self.seconds_per_token;
        let mut parts = vec![
            format!("{speed:.1} tokens a second, with a hit rate of {}. All measured.\n", percent(self.hit_rate)),
            stage_table("Per token", &self.stages, self.seconds_per_token),
        ];
        if let Some(DraftProfile { speed, are_losing }) = self.drafts {
            let verdict = if are_losing { "Drafts are losing. " } else { "" };
            parts.push(format!(
                "{verdict}Steps with a draft give tokens at about {speed:.2} times the speed without one.\n"
            ));
        }
        if let Some(PromptProfile { tokens, seconds, reads_of_experts, stages }) = &self.prompt {
            parts.push(format!(
                "A prompt of {tokens} tokens takes {seconds:.1} s, and reads {reads_of_experts:.2} times the experts' bytes.\n"
            ));
            parts.push(stage_table("Whole prompt", stages, *seconds));
            parts.push("A prompt's products count their weights once for each token.".to_owned());
        }
        parts.push("Reads overlap compute, so the wait for them can be less than their time at the limit.".to_owned());
        parts.join("\n")
    }
}
