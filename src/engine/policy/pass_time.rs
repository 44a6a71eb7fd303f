//! How long a pass may last. A cancel loses its work and other requests wait for it, but each one reads the experts anew.

use serde::{Deserialize, Serialize};

use crate::arena::Arena;

const USUAL_SECONDS: f64 = 60.0;
/// A pass may last so many times as long as its reads, so that they hide behind its compute.
const TIMES_ITS_READS: f64 = 3.0;
/// These two stand in until a pass and a read have been timed. The first is for one thread, and counts an expert's bytes
/// once for each token, with dense weights and attention in the time.
const USUAL_EXPERT_BYTES_PER_SECOND: f64 = 25e9;
const USUAL_DISK_BYTES_PER_SECOND: f64 = 500e6;

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub(crate) struct PassTime {
    seconds_per_token: f64,
    reading_seconds: f64,
}

impl PassTime {
    pub(crate) fn on(arena: &Arena, threads: u32) -> Self {
        let layers = &arena.model().layout.layers;
        let routed_bytes: u64 = layers.iter().map(|layer| u64::from(layer.top_k) * layer.expert_bytes()).sum();
        let usual_seconds = routed_bytes as f64 / (USUAL_EXPERT_BYTES_PER_SECOND * f64::from(threads.max(1)));
        let stats = arena.stats();
        let measured_rate: f64 = stats.disks.iter().map(|disk| disk.bytes_per_second).sum();
        let disk_rate = if measured_rate > 0.0 { measured_rate } else { USUAL_DISK_BYTES_PER_SECOND };
        Self {
            seconds_per_token: arena.seconds_per_prompt_token().unwrap_or(usual_seconds),
            reading_seconds: stats.source.expert_bytes.saturating_sub(stats.l2.allocated_bytes) as f64 / disk_rate,
        }
    }

    /// With another machine's layers after these.
    pub(crate) fn followed_by(self, other: Self) -> Self {
        Self {
            seconds_per_token: self.seconds_per_token + other.seconds_per_token,
            reading_seconds: self.reading_seconds + other.reading_seconds,
        }
    }

    /// Whether a pass that has so many tokens should wait for more of its prompt.
    pub(crate) fn has_time_for_more(self, tokens: u64, tokens_left: u64) -> bool {
        let is_short =
            tokens as f64 * self.seconds_per_token < USUAL_SECONDS.max(TIMES_ITS_READS * self.reading_seconds);
        let is_rest_unworthy_of_a_pass = tokens_left <= tokens / 2;
        is_short || is_rest_unworthy_of_a_pass
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(prompt: u64, tokens_per_second: f64, reading_seconds: f64) -> Vec<u64> {
        let time = PassTime { seconds_per_token: 1.0 / tokens_per_second, reading_seconds };
        let mut passes = vec![0];
        for done in (0..prompt).step_by(2048) {
            if !time.has_time_for_more(passes[passes.len() - 1], prompt - done) {
                passes.push(0);
            }
            *passes.last_mut().unwrap() += (prompt - done).min(2048);
        }
        passes
    }

    #[test]
    fn a_pass_lasts_about_a_minute_unless_its_reads_need_longer() {
        assert_eq!(passes(16_384, 1000.0, 10.0), [16_384]);
        assert_eq!(passes(16_384, 70.0, 10.0), [6144, 6144, 4096]);
        assert_eq!(passes(16_384, 20.0, 10.0), [2048; 8]);
        assert_eq!(passes(16_384, 70.0, 120.0), [16_384]);
    }

    #[test]
    fn the_last_few_tokens_join_the_pass_before() {
        assert_eq!(passes(4600, 20.0, 10.0), [2048, 2552]);
    }
}
