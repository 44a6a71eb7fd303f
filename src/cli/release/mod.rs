//! Release archives and their receipts. See docs/releases.md.

pub mod listing;
pub mod receipts;
