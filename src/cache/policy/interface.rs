//! What the cache core asks of an eviction policy.

use crate::cache::keys::Key;
use crate::cache::routes::Uses;

pub(crate) trait Policy: Send {
    /// A batch of `tokens` has reached `layer`; its routes follow.
    fn advance(&mut self, _layer: usize, _tokens: u32) {}
    fn record(&mut self, key: Key, uses: Uses);
    /// The batch's routes are all in.
    fn recorded(&mut self) {}
    /// The pool now has so many slots.
    fn resized(&mut self, _slots: u32) {}
    /// The expert was given a slot.
    fn loaded(&mut self, _key: Key) {}
    /// The expert lost its slot. It is not on offer.
    fn evicted(&mut self, _key: Key) {}
    /// The expert is idle and may be evicted.
    fn offer(&mut self, key: Key);
    fn withdraw(&mut self, key: Key);
    /// One of the experts on offer; `None` only if there are none.
    fn victim(&mut self) -> Option<Key>;
    /// Whether a newcomer deserves the victim's slot, in a tier that can serve it without one.
    fn admits(&self, _candidate: Key, _victim: Key) -> bool {
        true
    }
}
