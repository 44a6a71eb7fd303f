//! The RAM arena: carries out the cache core's plans with real memory, threads and reads.

mod arena;
mod budget;
mod demotion;
mod exchange;
mod forecast;
#[allow(unsafe_code)]
mod memory;
mod model;
mod profile;
mod report;
mod router;
mod schedule;
mod session;
mod spill;
mod sync;
#[cfg(test)]
pub(crate) mod tests;

pub(crate) use arena::Shared;
pub use arena::{Arena, Config};
pub use budget::comfortable_budget;
pub use model::Model;
pub use router::{RouterWeights, Selection};
pub use schedule::ExpertLease;
pub use session::{Session, Wave};
