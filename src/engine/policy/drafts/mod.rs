//! How many tokens to draft, where a draft cannot change the answer. See docs/fast.md.
//!
//! A draft pays if the tokens that it is likely to gain come sooner than they would one at a time. Both sides are
//! learnt as the server runs. A step's time includes its misses, so a slow disk shortens drafts by itself.

mod estimate;
mod lookup;
mod odds;
mod steering;
mod step_cost;
#[cfg(test)]
mod tests;

pub(crate) use steering::{Moment, Steering};
pub(crate) use step_cost::LONGEST_DRAFT;
