//! Whether L1 has been seen to work with this machine's devices and this build of the server, and to be faster.

mod race;
mod record;
mod trial;

pub(crate) use race::Race;
#[cfg(test)]
pub(crate) use race::Speeds;
pub(crate) use record::GpuCheck;
pub(crate) use trial::run;
