//! `src/host/engine.h`, which only our own C++ calls. So its pointers are taken as references, and are not checked.

mod drafts;
mod flags;
mod gathering;
mod loading;
mod memory;
mod ops;
mod outcome;
mod passes;
mod server;
mod steps;
mod workers;
