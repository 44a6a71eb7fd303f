//! One layer's routes for one batch, reduced to distinct experts and their counts.

/// A batch of more tokens than this is a scan: it touches most experts once and says little about the next token.
pub(crate) const SCAN_TOKENS: u32 = 16;

/// How often a batch routed to one expert.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Uses {
    pub count: u32,
    pub tokens: u32,
}

impl Uses {
    pub(crate) fn is_scan(self) -> bool {
        self.tokens > SCAN_TOKENS
    }

    /// The count, scaled so that no batch outweighs `SCAN_TOKENS` generated tokens.
    pub(crate) fn weight(self) -> u32 {
        (u64::from(self.count) * u64::from(self.tokens.min(SCAN_TOKENS)) / u64::from(self.tokens)) as u32
    }
}

/// Reused from batch to batch; it allocates only when made.
#[derive(Debug)]
pub(crate) struct Routes {
    layer: usize,
    tokens: u32,
    counts: Vec<u32>,
    distinct: Vec<u32>,
}

impl Routes {
    pub(crate) fn new(most_experts: usize) -> Self {
        Self { layer: 0, tokens: 0, counts: vec![0; most_experts], distinct: Vec::with_capacity(most_experts) }
    }

    pub(crate) fn restart(&mut self, layer: usize, tokens: u32) {
        for expert in self.distinct.drain(..) {
            self.counts[expert as usize] = 0;
        }
        self.layer = layer;
        self.tokens = tokens;
    }

    pub(crate) fn add(&mut self, expert: u32, count: u32) {
        let total = &mut self.counts[expert as usize];
        if *total == 0 && count > 0 {
            self.distinct.push(expert);
        }
        *total = total.saturating_add(count);
    }

    /// Adds another batch of the same layer.
    pub(crate) fn extend(&mut self, batch: &Self) {
        self.tokens = self.tokens.saturating_add(batch.tokens);
        for &expert in batch.experts() {
            self.add(expert, batch.uses(expert).count);
        }
    }

    pub(crate) fn layer(&self) -> usize {
        self.layer
    }

    pub(crate) fn tokens(&self) -> u32 {
        self.tokens
    }

    /// In order of first use.
    pub(crate) fn experts(&self) -> &[u32] {
        &self.distinct
    }

    pub(crate) fn uses(&self, expert: u32) -> Uses {
        Uses { count: self.counts[expert as usize], tokens: self.tokens }
    }
}
