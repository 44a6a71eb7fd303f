//! What a model needs, and how fast it is likely to run here.

pub(crate) mod attention;
pub(crate) mod budgets;
pub(crate) mod context;
pub(crate) mod first_token;
pub(crate) mod flags;
pub(crate) mod gpu_speed;
pub(crate) mod prompt_cache;
pub(crate) mod server_flags;
pub(crate) mod sizes;
pub(crate) mod speed;
pub(crate) mod threads;
mod types;
