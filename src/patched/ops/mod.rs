//! The ops that ggml's CPU back end hands over. Every thread of a graph makes the same call, and gets the same answer.

mod attention;
mod attention_call;
mod dense;
mod dispatch;
mod fast_attention;
mod ggml_thread;
mod lockstep;
mod sum;

pub(crate) use attention::{attend, attend_to_stretch};
pub(crate) use dispatch::{compute, fuse};
pub(crate) use ggml_thread::GgmlThread;
pub(crate) use sum::Upcoming;
