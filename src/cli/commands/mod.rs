//! The commands that users run, one to a module.

pub mod bench;
pub mod cache;
pub mod demo;
pub mod doctor;
pub mod plan;
pub mod profile;
pub mod repack;
pub mod replay;
pub mod serve;
pub mod setup;
pub mod verify;
