//! The patch series. A patch is a description, then unified diffs; each upstream file is in one patch at most.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use sha2::{Digest, Sha256};

use super::sources;
use super::tree::{self, Overlay};

const FILE_HEADER: &str = "--- a/";

pub(crate) struct PatchFile {
    pub name: String,
    pub description: String,
    pub diffs: Vec<FileDiff>,
}

pub(crate) struct FileDiff {
    /// Within upstream's tree.
    pub path: String,
    pub text: String,
}

impl PatchFile {
    pub(crate) fn parse(name: &str, text: &str) -> Self {
        let mut patch = Self { name: name.to_owned(), description: String::new(), diffs: Vec::new() };
        for line in text.lines() {
            if let Some(path) = line.strip_prefix(FILE_HEADER) {
                patch.diffs.push(FileDiff { path: path.to_owned(), text: String::new() });
            }
            let section = match patch.diffs.last_mut() {
                Some(diff) => &mut diff.text,
                None => &mut patch.description,
            };
            section.push_str(line);
            section.push('\n');
        }
        patch
    }

    /// Adds the files that this patch changes in `upstream` to `overlay`.
    pub(crate) fn apply(&self, upstream: &Path, overlay: &mut Overlay) -> Result<()> {
        for FileDiff { path, text } in &self.diffs {
            let failure = || format!("patches/{} does not apply to {}", self.name, upstream.join(path).display());
            let original = read_text(&upstream.join(path)).with_context(failure)?;
            let patch = diffy::Patch::from_str(text).with_context(failure)?;
            let patched =
                diffy::apply(&original, &patch).map_err(|_| first_misfit(&original, &patch)).with_context(failure)?;
            overlay.insert(path.into(), patched.into_bytes());
        }
        Ok(())
    }
}

/// A checkout made on Windows has CRLF line ends.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    Ok(fs::read_to_string(path)?.replace("\r\n", "\n"))
}

fn first_misfit(original: &str, patch: &diffy::Patch<str>) -> anyhow::Error {
    for (index, hunk) in patch.hunks().iter().enumerate() {
        let kept = hunk.lines().iter().filter_map(|line| match line {
            diffy::Line::Context(text) | diffy::Line::Delete(text) => Some(*text),
            diffy::Line::Insert(_) => None,
        });
        let expected: String = kept.collect();
        if !original.contains(&expected) {
            return anyhow!("hunk {} expects this near line {}:\n{expected}", index + 1, hunk.old_range().start());
        }
    }
    anyhow!("its hunks overlap")
}

/// Stands for the code that computes and saves a state. Our own patches keep its bits, so they do not count.
fn arithmetic_digest(upstream: &Path) -> Result<String> {
    let mut digest = Sha256::new();
    for folder in ["ggml", "src", "common"].map(|name| upstream.join(name)).iter().filter(|folder| folder.is_dir()) {
        for path in tree::source_files(folder)? {
            digest.update(Sha256::digest(fs::read(folder.join(path))?));
        }
    }
    Ok(hex::encode(digest.finalize()))
}

/// Everything that makes `upstream` the patched host: the series applied, and the glue beside it.
pub(crate) fn carried_overlay(upstream: &Path) -> Result<Overlay> {
    let mut overlay = Overlay::new();
    for (name, bytes) in sources::under("patches/").filter(|(name, _)| name.ends_with(".patch")) {
        PatchFile::parse(name, str::from_utf8(bytes)?).apply(upstream, &mut overlay)?;
    }
    for (name, bytes) in sources::under("src/host/").chain(sources::under("include/")) {
        overlay.insert(Path::new("expert-cache").join(name), bytes.to_vec());
    }
    overlay.insert("expert-cache/upstream-digest.txt".into(), arithmetic_digest(upstream)?.into_bytes());
    Ok(overlay)
}
