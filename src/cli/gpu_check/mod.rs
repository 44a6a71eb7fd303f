//! Whether L1 has been seen to work with this machine's devices and this build of the server.

mod record;
mod trial;

pub(crate) use record::{GpuCheck, has_passed};
pub(crate) use trial::run;
