//! Arithmetic that is worth choosing by CPU at run time.

mod router;

pub use router::dot_i8_i16;
