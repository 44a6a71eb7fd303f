//! `expert-arena verify`

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::release::listing::Listing;
use crate::release::receipts::{self, GATES, Gate, Outcome, STATEMENT, STATEMENT_HASH, Statement};

const CAVEAT: &str = "This receipt is unsigned. It shows integrity, not authorship: whoever changes the files can \
                      also change the receipt.";

/// Check a release against its receipts, offline
#[derive(clap::Args)]
pub struct Args {
    /// A release's .tar.gz or .zip, or the folder that it unpacks to
    #[arg(value_name = "ARCHIVE_OR_DIR")]
    release: PathBuf,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Default, Serialize)]
pub struct Report {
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

impl Report {
    pub fn of(release: &Path) -> Result<Self> {
        let Listing { mut hashes, texts, .. } = Listing::of(release)?;
        let text =
            texts.get(STATEMENT).with_context(|| format!("missing: {STATEMENT}. Is this a release's top folder?"))?;
        let statement: Statement = serde_json::from_slice(text).with_context(|| format!("{STATEMENT} is malformed"))?;
        let build = statement.predicate["buildDefinition"].clone();
        ensure!(
            statement.kind == receipts::STATEMENT_TYPE
                && statement.predicate_type == receipts::PREDICATE_TYPE
                && build["buildType"] == receipts::BUILD_TYPE,
            "{STATEMENT} is of a kind that this version does not know: {}",
            build["buildType"]
        );
        let mut report = Self { files: hashes.len(), build, ..Self::default() };
        let own_line = format!("{}  {STATEMENT}\n", hashes.remove(STATEMENT).unwrap_or_default());
        match hashes.remove(STATEMENT_HASH).and(texts.get(STATEMENT_HASH)) {
            None => report.missing.push(STATEMENT_HASH.to_owned()),
            Some(line) if line != own_line.as_bytes() => {
                report.changed.extend([STATEMENT, STATEMENT_HASH].map(String::from))
            }
            Some(_) => {}
        }
        for required in [GATES, receipts::DISPATCH, receipts::SBOM] {
            ensure!(
                statement.subject.iter().any(|subject| subject.name == required),
                "{STATEMENT} does not cover {required}"
            );
        }
        for subject in statement.subject {
            match hashes.remove(&subject.name) {
                None => report.missing.push(subject.name),
                Some(hash) if Some(&hash) != subject.digest.get("sha256") => report.changed.push(subject.name),
                Some(_) if subject.name == GATES => {
                    report.gates =
                        serde_json::from_slice(&texts[GATES]).with_context(|| format!("{GATES} is malformed"))?;
                }
                Some(_) => {}
            }
        }
        report.extra = hashes.into_keys().collect();
        report.matches_sha256sums = matches_sha256sums(release)?;
        Ok(report)
    }

    pub fn is_sound(&self) -> bool {
        [&self.changed, &self.missing, &self.extra].iter().all(|names| names.is_empty())
            && self.gates.values().all(|gate| gate.result != Outcome::Failed)
            && self.matches_sha256sums != Some(false)
    }

    /// Everything from the release is quoted or escaped, so that it cannot pass for a line of ours.
    fn print(&self) {
        let [ours, pin] = [0, 1].map(|index| &self.build["resolvedDependencies"][index]);
        let tree =
            if ours["annotations"]["clean"] == true { "a clean tree" } else { "a tree with uncommitted changes" };
        println!("target     {}", self.build["externalParameters"]["target"]);
        println!("commit     {}, from {tree}", ours["digest"]["gitCommit"]);
        println!("llama.cpp  {}", pin["digest"]["gitCommit"]);
        for (name, Gate { result, detail }) in &self.gates {
            let result = match result {
                Outcome::Passed => "passed",
                Outcome::Failed => "FAILED",
                Outcome::NotRun => "not run",
            };
            println!("gate {:14} {result:8} {}", name.escape_debug().to_string(), detail.escape_debug());
        }
        for (what, names) in [("changed", &self.changed), ("missing", &self.missing), ("extra", &self.extra)] {
            names.iter().for_each(|name| println!("{what}: {}", name.escape_debug()));
        }
        if let Some(matches) = self.matches_sha256sums {
            println!("The archive {} SHA256SUMS.", if matches { "matches" } else { "DOES NOT match" });
        }
        if self.is_sound() {
            println!("All {} files match the receipt.", self.files);
        }
        println!("{CAVEAT}");
    }
}

fn matches_sha256sums(archive: &Path) -> Result<Option<bool>> {
    let sums = archive.with_file_name("SHA256SUMS");
    if !archive.is_file() || !sums.metadata().is_ok_and(|sums| sums.is_file() && sums.len() <= 1 << 20) {
        return Ok(None);
    }
    let (text, name) = (fs::read(sums)?, archive.file_name().unwrap_or_default().to_string_lossy());
    let text = String::from_utf8_lossy(&text);
    let mut lines = text.trim_start_matches('\u{feff}').lines().filter_map(|line| line.split_once(' '));
    let Some((expected, _)) = lines.find(|(_, listed)| listed.trim_matches([' ', '*']) == name) else {
        return Ok(None);
    };
    let mut digest = Sha256::new();
    std::io::copy(&mut fs::File::open(archive)?, &mut digest)?;
    Ok(Some(hex::encode(digest.finalize()).eq_ignore_ascii_case(expected)))
}

pub fn run(args: &Args) -> Result<()> {
    let report = Report::of(&args.release).with_context(|| format!("cannot verify {}", args.release.display()))?;
    if args.json {
        println!("{}", serde_json::to_string_pretty(&report)?);
    } else {
        report.print();
    }
    ensure!(report.is_sound(), "{} does not verify: do not run it", args.release.display());
    Ok(())
}
