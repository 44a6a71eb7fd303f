//! The routes of the latest generated tokens, from which the miss curve is worked out.

use std::collections::VecDeque;
use std::time::Instant;

use parking_lot::Mutex;

use crate::cache::{Routes, SCAN_TOKENS};

/// Several hundred tokens of the largest models, in 1.5 MiB.
const MOST_ROUTES: usize = 1 << 18;

#[derive(Clone, Copy)]
pub(crate) struct Route {
    pub layer: u16,
    pub expert: u16,
    /// In its batch.
    pub tokens: u8,
    pub starts_batch: bool,
}

/// How far the history has come.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Progress {
    /// Each token counts once in each layer.
    pub layer_tokens: u64,
    pub last_routed: Option<Instant>,
}

struct Recorded {
    routes: VecDeque<Route>,
    progress: Progress,
}

/// It allocates only when made or copied.
pub(crate) struct RouteHistory(Mutex<Recorded>);

impl RouteHistory {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(Recorded { routes: VecDeque::with_capacity(MOST_ROUTES), progress: Progress::default() }))
    }

    /// Prompts are left out: they read most experts once, whatever the cache's size.
    pub(crate) fn record(&self, batch: &Routes) {
        if batch.tokens() > SCAN_TOKENS {
            return;
        }
        // A gap in an estimate is better than a token that waits for a report.
        let Some(mut recorded) = self.0.try_lock() else { return };
        recorded.progress.layer_tokens += u64::from(batch.tokens());
        recorded.progress.last_routed = Some(Instant::now());
        for (index, &expert) in batch.experts().iter().enumerate() {
            if recorded.routes.len() == MOST_ROUTES {
                recorded.routes.pop_front();
            }
            recorded.routes.push_back(Route {
                layer: batch.layer() as u16,
                expert: expert as u16,
                tokens: batch.tokens() as u8,
                starts_batch: index == 0,
            });
        }
    }

    pub(crate) fn progress(&self) -> Progress {
        self.0.lock().progress
    }

    /// Oldest first.
    pub(crate) fn routes(&self) -> Vec<Route> {
        let copy = self.0.lock().routes.clone();
        copy.into()
    }
}
