//! What a host must decide. It gathers the facts, and carries the answers out.

pub(crate) mod drafts;
pub(crate) mod fast_promise;
pub(crate) mod host_memory;
pub(crate) mod long_prompt;
pub(crate) mod pass_time;
pub(crate) mod storing;
pub(crate) mod turns;
