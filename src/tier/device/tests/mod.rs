mod allocation;
mod fencing;
#[cfg(target_os = "linux")]
mod pinning;
mod rolling;
mod simulated;
mod tiering;
