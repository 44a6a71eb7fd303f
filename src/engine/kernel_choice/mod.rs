//! Which of our kernels stand in for the host's own routines. None does until it has been checked against them.

mod activation_check;
mod attention_check;
mod codebooks;
mod order;
mod product_check;
mod trial;

pub(crate) use activation_check::Swiglu;
pub(crate) use attention_check::AttentionKind;
pub(crate) use order::{Chooser, Methods, modes_for};
pub(crate) use product_check::{ProductKind, Weights};
pub(crate) use trial::made_up_blocks;
