//! What a server and its workers say to each other, and how they prove that they have the same experts.

mod description;
pub(crate) mod digests;
pub(crate) mod message;
#[cfg(test)]
mod tests;

pub use description::{Description, Remote};
