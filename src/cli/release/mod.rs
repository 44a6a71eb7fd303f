//! Release archives and their receipts. See docs/releases.md.

pub(crate) mod check;
pub(crate) mod listing;
pub(crate) mod receipts;
