//! Every sum that divides RAM or device memory. Pure: the caller measures, and passes the figures in.

pub(crate) mod device;
pub(crate) mod elastic;
pub(crate) mod one_pass;
pub(crate) mod pools;
mod ram;
#[cfg(test)]
mod tests;

pub use one_pass::PromptShape;
pub use pools::ArenaLimits;
pub use ram::{Budget, HostLimits, HostMemory, RamDivision, RamRequest, comfortable_budget};
