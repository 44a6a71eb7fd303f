//! The files in a release, hashed as they stream past. Nothing is unpacked, and nothing about the input is trusted.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};

use super::receipts::{GATES, STATEMENT, STATEMENT_HASH};

const MAX_ENTRIES: usize = 10_000;
const MAX_NAME_BYTES: usize = 1024;
const MAX_TOTAL_BYTES: u64 = 4 << 30;
const MAX_RECEIPT_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub(crate) struct Listing {
    /// SHA-256 by path, from the release's top folder, with forward slashes.
    pub hashes: BTreeMap<String, String>,
    /// The receipts that `verify` reads.
    pub texts: BTreeMap<String, Vec<u8>>,
    top_folder: Option<String>,
    entries: usize,
    bytes: u64,
}

impl Listing {
    pub(crate) fn of(path: &Path) -> Result<Self> {
        let mut listing = Self::default();
        let kind = path.metadata()?.file_type();
        let name = path.to_string_lossy().to_ascii_lowercase();
        if kind.is_dir() {
            listing.read_folder(path)?;
        } else if kind.is_file() && name.ends_with(".zip") {
            listing.read_zip(File::open(path)?)?;
        } else if kind.is_file() && name.ends_with(".gz") {
            listing.read_tar(File::open(path)?)?;
        } else {
            bail!("expected a .tar.gz archive, a .zip archive or a folder");
        }
        Ok(listing)
    }

    fn read_folder(&mut self, root: &Path) -> Result<()> {
        for entry in walkdir::WalkDir::new(root).min_depth(1) {
            let entry = entry?;
            let parts: Vec<_> = entry.path().strip_prefix(root)?.iter().map(|part| part.to_string_lossy()).collect();
            let name = parts.join("/");
            self.count_entry()?;
            if !entry.file_type().is_dir() {
                ensure!(entry.file_type().is_file(), "{name:?} is a link or a special file");
                self.add(name, entry.metadata()?.len(), File::open(entry.path())?)?;
            }
        }
        Ok(())
    }

    fn read_zip(&mut self, file: File) -> Result<()> {
        let mut archive = zip::ZipArchive::new(BufReader::new(&file)).context("it is not a whole zip archive")?;
        // The crate keeps one entry for each name, and `unzip` might take the other.
        let mut directory = BufReader::new(file.try_clone()?);
        let listed = count_zip_entries(&mut directory, archive.central_directory_start())?;
        ensure!(listed == archive.len(), "it holds a name twice");
        ensure!(!archive.has_overlapping_files()?, "its entries overlap");
        for index in 0..archive.len() {
            let entry = archive.by_index(index)?;
            let name = self.inside_top_folder(entry.name_raw())?;
            if !entry.is_dir() {
                ensure!(entry.is_file(), "{name:?} is a link or a special file");
                self.add(name, entry.size(), entry)?;
            }
        }
        Ok(())
    }

    fn read_tar(&mut self, file: File) -> Result<()> {
        let damaged = "it is not a whole .tar.gz archive";
        let mut archive = tar::Archive::new(flate2::read::MultiGzDecoder::new(file));
        // Raw, because the crate would gather a long name or an extended header in memory, whatever its size.
        for entry in archive.entries()?.raw(true) {
            let entry = entry.context(damaged)?;
            let kind = entry.header().entry_type();
            let name = self.inside_top_folder(&entry.path_bytes())?;
            ensure!(kind.is_file() || (kind.is_dir() && entry.size() == 0), "{name:?} is a link or a special file");
            if kind.is_file() {
                self.add(name, entry.size(), entry)?;
            }
        }
        // Reading on checks the gzip trailer, and that nothing hides after the end.
        let mut rest = Vec::new();
        archive.into_inner().take(1 << 20).read_to_end(&mut rest).context(damaged)?;
        ensure!(rest.len() < 1 << 20 && rest.iter().all(|&byte| byte == 0), "it has data after its last entry");
        Ok(())
    }

    fn count_entry(&mut self) -> Result<()> {
        self.entries += 1;
        ensure!(self.entries <= MAX_ENTRIES, "it has more than the limit of {MAX_ENTRIES} entries");
        Ok(())
    }

    /// An archive entry's path without the one folder that they must all be in.
    fn inside_top_folder(&mut self, raw: &[u8]) -> Result<String> {
        self.count_entry()?;
        ensure!(raw.len() <= MAX_NAME_BYTES, "a path is longer than the limit of {MAX_NAME_BYTES} bytes");
        let path = String::from_utf8_lossy(raw);
        let path = path.strip_suffix('/').unwrap_or(&path);
        let escapes = path.contains(['\\', ':', '\0']) || path.split('/').any(|part| ["", ".", ".."].contains(&part));
        ensure!(!escapes, "the path {path:?} could escape from the folder that it is unpacked in");
        let (top, rest) = path.split_once('/').unwrap_or((path, ""));
        let expected = self.top_folder.get_or_insert_with(|| top.to_owned());
        ensure!(top == expected, "extra: {path:?} lies outside the top folder, {expected:?}");
        Ok(rest.to_owned())
    }

    fn add(&mut self, name: String, size: u64, contents: impl Read) -> Result<()> {
        self.bytes = self.bytes.saturating_add(size);
        ensure!(self.bytes <= MAX_TOTAL_BYTES, "{name:?} takes it past the limit of {} GiB", MAX_TOTAL_BYTES >> 30);
        let mut digest = Sha256::new();
        // One byte more than it claims is enough to show that the claim is false.
        let read = self.read_contents(&name, size, contents.take(size + 1), &mut digest);
        let actual = read.with_context(|| format!("cannot read {name:?}"))?;
        ensure!(actual == size, "{name:?} is cut short, or is not the size that it claims");
        ensure!(!self.hashes.contains_key(&name), "it holds {name:?} twice");
        self.hashes.insert(name, hex::encode(digest.finalize()));
        Ok(())
    }

    /// Hashes a file, and keeps it if it is a receipt. Returns its length.
    fn read_contents(&mut self, name: &str, size: u64, mut contents: impl Read, digest: &mut Sha256) -> Result<u64> {
        if ![STATEMENT, STATEMENT_HASH, GATES].contains(&name) {
            return Ok(io::copy(&mut contents, digest)?);
        }
        ensure!(size <= MAX_RECEIPT_BYTES, "it is past the limit of {} MiB for a receipt", MAX_RECEIPT_BYTES >> 20);
        let text = self.texts.entry(name.to_owned()).or_default();
        contents.read_to_end(text)?;
        digest.update(&text);
        Ok(text.len() as u64)
    }
}

/// Walks the central directory's records: 46 fixed bytes, then three fields whose lengths lie at 28, 30 and 32.
fn count_zip_entries(file: &mut BufReader<File>, start: u64) -> Result<usize> {
    io::Seek::seek(file, io::SeekFrom::Start(start))?;
    let mut record = [0; 46];
    let mut count = 0;
    loop {
        let read = file.read_exact(&mut record);
        if read.is_err() || !record.starts_with(b"PK\x01\x02") {
            return Ok(count);
        }
        count += 1;
        ensure!(count <= MAX_ENTRIES, "it has more than the limit of {MAX_ENTRIES} entries");
        let lengths = [28, 30, 32].map(|at| i64::from(u16::from_le_bytes([record[at], record[at + 1]])));
        file.seek_relative(lengths.iter().sum())?;
    }
}
