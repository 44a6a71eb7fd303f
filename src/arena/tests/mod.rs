mod behaviour;
mod disks;
mod elastic;
mod faults;
mod file_changes;
pub(crate) mod fixture;
mod one_pass;
mod released;
mod ssd;
