//! The commands that users run, one to a module.

pub(crate) mod bench;
pub(crate) mod cache;
pub(crate) mod clean;
pub(crate) mod completions;
pub(crate) mod demo;
pub(crate) mod disk;
pub(crate) mod doctor;
pub(crate) mod plan;
pub(crate) mod profile;
pub(crate) mod repack;
pub(crate) mod replay;
pub(crate) mod run;
pub(crate) mod serve;
pub(crate) mod setup;
pub(crate) mod verify;
pub(crate) mod worker;
