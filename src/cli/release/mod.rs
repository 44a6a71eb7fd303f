//! Release archives and their receipts. See docs/releases.md.

mod listing;
mod pack;
pub mod receipts;
pub mod seal;
#[cfg(test)]
mod tests;
pub mod verify;
