//! The ops that ggml's CPU back end hands over. Every thread of a graph makes the same call, and gets the same answer.

mod attention;
mod attention_call;
mod dense;
mod dispatch;
mod fast_attention;
mod lockstep;
mod sum;
mod worker;

pub(crate) use attention::{attend, attend_to_stretch};
pub(crate) use dispatch::{compute, fuse};
pub(crate) use sum::Upcoming;
pub(crate) use worker::Worker;
