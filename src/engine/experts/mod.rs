//! MUL_MAT_ID over cached experts. Each value comes from the host's own routine, or from a kernel that was checked against
//! it. Only the order in which values are made differs: experts that are resident go first, while the others are read.

mod op;
mod output;
mod stream;
mod uses;

pub(crate) use op::{ExpertOp, HostThreads, Work};
pub(crate) use output::{CachedWeights, Output};
pub(crate) use stream::{LONGEST_DECODE_BATCH, Stream, Wave};
pub(crate) use uses::Use;
