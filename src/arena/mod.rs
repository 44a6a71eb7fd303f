//! The tiers behind one front: a model, the arena that caches it, and the sessions that use that.

mod background;
mod config;
mod conversations;
mod disks;
mod draft_check;
mod elastic;
mod handle;
mod make_room;
mod miss_curve;
mod model;
mod moment;
mod one_pass;
mod outlook;
mod readers;
mod report;
mod session;
mod start_size;
#[cfg(all(test, not(feature = "loom")))]
pub(crate) mod tests;
mod threads;
mod tiers;
mod watched_read;
mod write_back;

pub use config::Config;
pub(crate) use conversations::Need;
pub use handle::Arena;
pub(crate) use handle::JsonReport;
pub(crate) use make_room::make_room;
pub use model::Model;
pub use session::Session;
