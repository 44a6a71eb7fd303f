//! Every sum that divides RAM or device memory. Pure: the caller measures, and passes the figures in.

pub mod device;
pub mod ram;
