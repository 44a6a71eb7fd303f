//! Writes an archive whose bytes depend only on its files' names and contents.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::Result;

/// 2000-01-01. Some tools complain of the epoch itself.
const TIMESTAMP: u64 = 946_684_800;

fn mode_of(name: &str) -> u32 {
    if name.starts_with("bin/") { 0o755 } else { 0o644 }
}

pub(crate) fn zip<'a>(root: &Path, top: &str, names: impl Iterator<Item = &'a String>, sink: &File) -> Result<()> {
    let mut archive = zip::ZipWriter::new(BufWriter::new(sink));
    for name in names {
        let options = zip::write::SimpleFileOptions::default().last_modified_time(zip::DateTime::default());
        archive.start_file(format!("{top}/{name}"), options.unix_permissions(mode_of(name)))?;
        io::copy(&mut File::open(root.join(name))?, &mut archive)?;
    }
    Ok(archive.finish()?.flush()?)
}

pub(crate) fn tar<'a>(root: &Path, top: &str, names: impl Iterator<Item = &'a String>, sink: &File) -> Result<()> {
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(sink, flate2::Compression::default()));
    for name in names {
        let file = File::open(root.join(name))?;
        let mut header = tar::Header::new_ustar();
        header.set_path(format!("{top}/{name}"))?;
        header.set_size(file.metadata()?.len());
        header.set_mode(mode_of(name));
        header.set_mtime(TIMESTAMP);
        header.set_uid(0);
        header.set_gid(0);
        header.set_cksum();
        archive.append(&header, file)?;
    }
    Ok(archive.into_inner()?.finish()?.flush()?)
}
