//! Making the host: llama.cpp, fetched, patched and built.

pub mod cmake;
pub mod library;
pub mod pin;
pub mod series;
pub mod tree;

/// This project's own sources, by path.
pub const SOURCES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/sources.rs"));

/// The sources whose paths start with `prefix`, by the rest of the path.
pub fn sources_under(prefix: &str) -> impl Iterator<Item = (&'static str, &'static [u8])> {
    SOURCES.iter().filter_map(move |&(path, bytes)| Some((path.strip_prefix(prefix)?, bytes)))
}
