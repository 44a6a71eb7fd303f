//! Compares a release with its receipts.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::listing::Listing;
use super::receipts::{self, GATES, Gate, Outcome, STATEMENT, STATEMENT_HASH, Statement};

const MAX_SUMS_BYTES: u64 = 1 << 20;

#[derive(Debug, Default, Serialize)]
pub(crate) struct Report {
    pub files: usize,
    pub changed: Vec<String>,
    pub missing: Vec<String>,
    pub extra: Vec<String>,
    pub gates: BTreeMap<String, Gate>,
    /// Whether the archive agrees with a `SHA256SUMS` beside it that names it.
    pub matches_sha256sums: Option<bool>,
    pub signed: bool,
    pub build: Value,
}

fn statement_in(listing: &Listing) -> Result<Statement> {
    let text = listing
        .texts
        .get(STATEMENT)
        .with_context(|| format!("missing: {STATEMENT}. Is this a release's top folder?"))?;
    let statement: Statement = serde_json::from_slice(text).with_context(|| format!("{STATEMENT} is malformed"))?;
    let build_type = &statement.predicate["buildDefinition"]["buildType"];
    let is_known = statement.kind == receipts::STATEMENT_TYPE
        && statement.predicate_type == receipts::PREDICATE_TYPE
        && build_type == receipts::BUILD_TYPE;
    ensure!(is_known, "{STATEMENT} is of a kind that this version does not know: {build_type}");
    for required in [GATES, receipts::DISPATCH, receipts::SBOM] {
        let is_covered = statement.subject.iter().any(|subject| subject.name == required);
        ensure!(is_covered, "{STATEMENT} does not cover {required}");
    }
    Ok(statement)
}

impl Report {
    pub(crate) fn of(release: &Path) -> Result<Self> {
        let listing = Listing::of(release)?;
        let statement = statement_in(&listing)?;
        let Listing { hashes: mut unchecked, texts, .. } = listing;
        let build = statement.predicate["buildDefinition"].clone();
        let mut report = Self { files: unchecked.len(), build, ..Self::default() };

        let statement_hash = unchecked.remove(STATEMENT).unwrap_or_default();
        unchecked.remove(STATEMENT_HASH);
        match texts.get(STATEMENT_HASH) {
            None => report.missing.push(STATEMENT_HASH.to_owned()),
            Some(line) if line == receipts::statement_hash_line(&statement_hash).as_bytes() => {}
            Some(_) => report.changed.extend([STATEMENT, STATEMENT_HASH].map(String::from)),
        }
        for subject in statement.subject {
            let hash = unchecked.remove(&subject.name);
            if hash.is_none() {
                report.missing.push(subject.name);
            } else if hash.as_ref() != subject.digest.get("sha256") {
                report.changed.push(subject.name);
            } else if subject.name == GATES {
                report.gates =
                    serde_json::from_slice(&texts[GATES]).with_context(|| format!("{GATES} is malformed"))?;
            }
        }
        report.extra = unchecked.into_keys().collect();
        report.matches_sha256sums = matches_sha256sums(release)?;
        Ok(report)
    }

    pub(crate) fn is_sound(&self) -> bool {
        [&self.changed, &self.missing, &self.extra].iter().all(|names| names.is_empty())
            && self.gates.values().all(|gate| gate.result != Outcome::Failed)
            && self.matches_sha256sums != Some(false)
    }
}

fn matches_sha256sums(archive: &Path) -> Result<Option<bool>> {
    let sums = archive.with_file_name("SHA256SUMS");
    let has_sums = sums.metadata().is_ok_and(|sums| sums.is_file() && sums.len() <= MAX_SUMS_BYTES);
    if !archive.is_file() || !has_sums {
        return Ok(None);
    }
    let name = archive.file_name().unwrap_or_default().to_string_lossy();
    let bytes = fs::read(sums)?;
    let text = String::from_utf8_lossy(&bytes);
    let mut lines = text.trim_start_matches('\u{feff}').lines().filter_map(|line| line.split_once(' '));
    let Some((expected, _)) = lines.find(|(_, listed)| listed.trim_matches([' ', '*']) == name) else {
        return Ok(None);
    };
    let mut digest = Sha256::new();
    std::io::copy(&mut fs::File::open(archive)?, &mut digest)?;
    Ok(Some(hex::encode(digest.finalize()).eq_ignore_ascii_case(expected)))
}
