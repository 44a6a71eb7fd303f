mod behaviour;
mod disks;
mod elastic;
mod faults;
mod file_changes;
pub(crate) mod fixture;
#[cfg(target_os = "linux")]
mod offers;
mod one_pass;
mod outlook;
mod released;
mod ssd;
