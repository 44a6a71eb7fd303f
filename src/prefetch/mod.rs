//! Which experts to read before they are asked for. Nothing here can change output.

pub mod forecast;
pub mod router;
pub mod warm_start;
