//! What a model needs, and how fast it is likely to run here.

pub mod sizes;
pub mod speed;
