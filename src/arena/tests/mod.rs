#[cfg(not(feature = "loom"))]
mod behaviour;
#[cfg(not(feature = "loom"))]
mod faults;
#[cfg(not(feature = "loom"))]
pub mod fixture;
#[cfg(feature = "loom")]
mod hand_off;
#[cfg(feature = "loom")]
pub mod loom_sync;
#[cfg(not(feature = "loom"))]
mod ssd;
