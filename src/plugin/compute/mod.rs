//! Products of cached experts. Each value comes from the host's own op, or from a kernel that was checked against it.

mod by_host;
mod by_kernel;
mod kernel_check;
mod product;
mod stream;
mod weights;

pub(super) use kernel_check::checked_kernel;
pub(super) use stream::Stream;
pub(super) use weights::{CachedWeights, Experts};
