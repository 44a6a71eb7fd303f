//! The tiers behind one front: a model, the arena that caches it, and the sessions that use that.

mod config;
mod handle;
mod model;
mod report;
mod session;
#[cfg(all(test, not(feature = "loom")))]
pub(crate) mod tests;
mod threads;
mod tiers;
mod write_back;

pub use config::Config;
pub use handle::Arena;
pub use model::Model;
pub use session::{Session, Wave};
