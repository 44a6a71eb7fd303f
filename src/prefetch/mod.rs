//! Which experts to read before they are asked for. Nothing here can change output.

mod forecast;
mod router;
mod warm_start;

pub(crate) use forecast::{Forecaster, Pace};
pub(crate) use router::Routers;
pub use router::{RouterWeights, Selection};
pub(crate) use warm_start::WarmProfile;
