//! The RAM arena: carries out the cache core's plans with real memory, threads and reads.

mod demotion;
mod handle;
mod model;
mod report;
mod session;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod write_back;

pub use crate::prefetch::router::{RouterWeights, Selection};
pub use crate::sizing::ram::comfortable_budget;
pub use crate::tier::ram::schedule::ExpertLease;
pub(crate) use handle::Shared;
pub use handle::{Arena, Config};
pub use model::Model;
pub use session::{Session, Wave};
