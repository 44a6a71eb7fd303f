//! The library's sources, the patches and the glue, which `build.rs` lists so that the command can carry them.

/// Each file's path in a checkout, and its bytes.
pub(crate) const ALL: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/sources.rs"));

/// The sources whose paths start with `prefix`, by the rest of the path.
pub(crate) fn under(prefix: &str) -> impl Iterator<Item = (&'static str, &'static [u8])> {
    ALL.iter().filter_map(move |&(path, bytes)| Some((path.strip_prefix(prefix)?, bytes)))
}
