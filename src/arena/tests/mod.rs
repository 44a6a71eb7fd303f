mod behaviour;
mod faults;
pub(crate) mod fixture;
mod released;
mod ssd;
