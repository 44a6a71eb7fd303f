//! Eviction policies. Each sees every route, but chooses only among the idle experts that it has been offered.

mod heap;
mod interface;
mod kind;
mod lfu;
mod lookalikes;
mod lru;
mod reuse;
mod slfu;
mod wtinylfu;

pub(crate) use interface::Policy;
pub use kind::PolicyKind;
