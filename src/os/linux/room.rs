//! Free memory, with pages on offer told apart from the page cache.
//!
//! Linux lists both as file pages, and goes on listing a page so after its owner has taken it back. Counted as room,
//! they would let an arena grow into its own memory.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Room {
    /// Free memory and the page cache.
    pub bytes: u64,
    /// Pages of any process that are on offer, or have been.
    pub on_offer: u64,
}

impl Room {
    /// What is left once an arena that has offered so much has filled the pages that were taken from it.
    pub(super) fn beside(self, offered_bytes: u64) -> u64 {
        let taken = offered_bytes.saturating_sub(self.on_offer);
        self.bytes.saturating_sub(taken)
    }
}
