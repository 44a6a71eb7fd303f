//! Linux's own figures for memory. `sysinfo` reads only the root control group, and counts page cache as taken.

mod cgroup;
mod data_limit;
mod gauge;
mod kernel_file;
mod machine;

pub(super) use gauge::SystemGauge;
