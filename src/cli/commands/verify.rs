//! `expert-arena verify`

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::release::check::Report;
use crate::release::receipts::{Gate, Outcome};

const CAVEAT: &str = "This receipt is unsigned. It shows integrity, not authorship: whoever changes the files can \
                      also change the receipt.";

/// Check a release against its receipts, offline
#[derive(clap::Args)]
pub(crate) struct Args {
    /// A release's .tar.gz or .zip, or the folder that it unpacks to
    #[arg(value_name = "ARCHIVE_OR_DIR")]
    release: PathBuf,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

/// Everything from the release is quoted or escaped, so that it cannot pass for a line of ours.
fn print(report: &Report) {
    let ours = &report.build["resolvedDependencies"][0];
    let pin = &report.build["resolvedDependencies"][1];
    let tree = if ours["annotations"]["clean"] == true { "a clean tree" } else { "a tree with uncommitted changes" };
    println!("target     {}", report.build["externalParameters"]["target"]);
    println!("commit     {}, from {tree}", ours["digest"]["gitCommit"]);
    println!("llama.cpp  {}", pin["digest"]["gitCommit"]);
    for (name, Gate { result, detail }) in &report.gates {
        let result = match result {
            Outcome::Passed => "passed",
            Outcome::Failed => "FAILED",
            Outcome::NotRun => "not run",
        };
        println!("gate {:14} {result:8} {}", name.escape_debug().to_string(), detail.escape_debug());
    }
    for (what, names) in [("changed", &report.changed), ("missing", &report.missing), ("extra", &report.extra)] {
        for name in names {
            println!("{what}: {}", name.escape_debug());
        }
    }
    if let Some(matches) = report.matches_sha256sums {
        println!("The archive {} SHA256SUMS.", if matches { "matches" } else { "DOES NOT match" });
    }
    if report.is_sound() {
        println!("All {} files match the receipt.", report.files);
    }
    println!("{CAVEAT}");
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let report = Report::of(&args.release).with_context(|| format!("cannot verify {}", args.release.display()))?;
    if args.json {
        println!("{}", serde_json::to_string_pretty(&report)?);
    } else {
        print(&report);
    }
    ensure!(report.is_sound(), "{} does not verify: do not run it", args.release.display());
    Ok(())
}
