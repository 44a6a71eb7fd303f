//! The expert-major layout, in which one read fetches a whole expert. See docs/internals/formats.md.

mod format;
mod pack;
mod unpack;

pub(crate) use format::is_packed_name;
pub use format::{GRAIN, PREFIX};
pub use pack::pack;
pub(super) use unpack::unpack;
