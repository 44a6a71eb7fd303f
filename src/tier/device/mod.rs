//! The device tier (L1): which experts are in device memory, and when that memory may be overwritten.
//! See docs/internals/device.md.

mod below;
#[allow(unsafe_code)]
mod copiers;
#[allow(unsafe_code)]
mod cuda;
mod fences;
mod gatherer;
mod interface;
mod ring;
mod roller;
#[cfg(all(test, not(feature = "loom")))]
#[allow(unsafe_code)]
mod tests;
mod tier;
mod uploader;

pub(crate) use below::{Batch, Routing, TierBelow};
pub(crate) use cuda::{Cuda, CudaHost};
pub(crate) use gatherer::{Gatherer, Target};
pub(crate) use interface::{BankOffset, Device, Event, Span, Stream};
pub(crate) use roller::{RolledLayer, Roller};
pub(crate) use tier::{DeviceTier, Options};
