//! The model's own files: direct reads, and evidence that the files have not changed.

mod change_detector;
mod disk_load;
#[cfg(test)]
#[cfg_attr(feature = "loom", allow(dead_code))]
pub(crate) mod fake;
mod file;
mod holes;
mod landing;
mod meter;
mod model_files;
mod page_cache;
mod read_rate;
mod scratch;
mod storage;

pub(crate) use change_detector::Recheck;
pub(crate) use disk_load::{DiskLoad, Ending, soonest};
pub(crate) use file::{NamedFile, open_files};
pub(crate) use holes::{USUAL_ZERO_BYTES, Weights, find_hole};
pub(crate) use landing::Landing;
pub(crate) use meter::SourceMeter;
pub(crate) use model_files::Source;
pub use read_rate::measure_reads;
pub(crate) use scratch::Scratch;
pub(crate) use storage::{READERS, Storage, read_fully};
