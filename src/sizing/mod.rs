//! Every sum that divides RAM or device memory. Pure: the caller measures, and passes the figures in.

pub(crate) mod device;
pub(crate) mod elastic;
pub(crate) mod offering;
pub(crate) mod one_pass;
pub(crate) mod pools;
mod ram;
pub(crate) mod saved_state;
#[cfg(test)]
mod tests;

pub use one_pass::PromptShape;
pub use pools::ArenaLimits;
pub use ram::{Budget, HostMemory, RamDivision, RamRequest};
pub use saved_state::HostLimits;
