mod allocation;
mod fencing;
mod one_layer;
#[cfg(target_os = "linux")]
mod pinning;
mod rolling;
mod simulated;
mod tiering;
