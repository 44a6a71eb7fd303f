mod rolling;
mod simulated;
mod tiering;

pub use simulated::Simulated;
