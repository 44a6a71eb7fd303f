//! What a state was computed from, and how much of another prompt it can spare.

use super::identity::{self, Digest};

pub(crate) const MAX_TOKENS: usize = 1 << 24;
pub(crate) const MAX_SPANS: usize = 1 << 12;
/// Fewer are quicker to compute than to keep.
pub(super) const MIN_TOKENS: usize = 64;
/// A state is read whole, which does not repay a gain of less than one part in this many.
const LEAST_SHARE: usize = 32;

/// A way to carry on from a state. A recurrent or sliding-window state cannot be cut back to just any token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    /// The fewest tokens that a request must share, not counting its own last.
    pub needs: u32,
    /// The most tokens that it is then spared.
    pub spares: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Prompt {
    /// Stands for all besides the model's files and the tokens that the state depends on.
    pub(super) setting: Digest,
    pub(super) tokens: Vec<i32>,
    pub(super) spans: Vec<Span>,
    /// How many tokens its conversation opened with. Every turn and every edit of that conversation starts with them.
    pub(super) opening: usize,
}

impl Prompt {
    pub(crate) fn new(setting: &str, tokens: Vec<i32>, spans: Vec<Span>) -> Self {
        Self { setting: identity::digest_of(setting.as_bytes()), opening: tokens.len(), tokens, spans }
    }

    pub(crate) fn opening_with(self, tokens: usize) -> Self {
        Self { opening: tokens.min(self.tokens.len()), ..self }
    }

    pub(super) fn opening_tokens(&self) -> &[i32] {
        &self.tokens[..self.opening]
    }

    /// Whatever their settings, since it is the text that belongs to a conversation.
    pub(super) fn carries_on(&self, other: &Self) -> bool {
        other.opening > 0 && self.tokens.starts_with(other.opening_tokens())
    }

    pub(super) fn is_same_conversation(&self, other: &Self) -> bool {
        self.carries_on(other) || other.carries_on(self)
    }

    /// How many tokens both start with.
    pub(super) fn shared_with(&self, other: &Self) -> usize {
        if self.setting != other.setting {
            return 0;
        }
        self.tokens.iter().zip(&other.tokens).take_while(|(ours, theirs)| ours == theirs).count()
    }

    pub(super) fn is_start_of(&self, other: &Self) -> bool {
        self.shared_with(other) == self.tokens.len()
    }

    /// As one turn of a conversation is within the next, but for a reply that was tokenised again or cut.
    pub(super) fn is_mostly_within(&self, other: &Self) -> bool {
        self.shared_with(other) * 4 >= self.tokens.len() * 3
    }

    /// How many of the request's tokens this prompt's state spares. The last must always be computed, for its logits.
    pub(super) fn spares(&self, request: &Self) -> usize {
        let shared = self.shared_with(request).min(request.tokens.len().saturating_sub(1));
        let usable = self.spans.iter().filter(|span| span.needs as usize <= shared);
        usable.map(|span| shared.min(span.spares as usize)).max().unwrap_or(0)
    }

    /// Whether the state spares enough more than the host is spared already.
    pub(super) fn repays_reading(&self, request: &Self, spared_already: usize) -> bool {
        let least_gain = MIN_TOKENS.max(self.tokens.len() / LEAST_SHARE);
        self.spares(request) >= spared_already + least_gain
    }

    /// Whether any state could repay reading, for this request.
    pub(super) fn may_gain(&self, spared_already: usize) -> bool {
        self.tokens.len() > spared_already + MIN_TOKENS
    }

    pub(super) fn memory_bytes(&self) -> u64 {
        (size_of::<Self>() + size_of_val(&*self.tokens) + size_of_val(&*self.spans)) as u64
    }
}
