//! Linux's own figures for memory and CPUs. `sysinfo` reads only the root control group, and counts page cache as taken.

mod cgroup;
mod cpus;
mod data_limit;
mod gauge;
mod kernel_file;
mod machine;
mod room;
mod swap;

pub(super) use cpus::Cpus;
pub(super) use gauge::SystemGauge;
pub use swap::swap_advice;
pub(crate) use swap::swapped_bytes;
