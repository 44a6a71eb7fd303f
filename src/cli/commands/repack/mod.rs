//! `expert-arena repack`

mod layout;
mod writer;

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use crate::report::{Output, size};
use expert_arena::internal::gguf::{Gguf, IF_REALLY_ZERO};
use layout::Layout;

/// Write a model in the expert-major layout, where one read fetches a whole expert, or back in the standard one
#[derive(clap::Args)]
pub(crate) struct Args {
    /// A GGUF file, or any of its shards; it is only read
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// The one file to write, which must not exist
    #[arg(value_name = "OUT")]
    out: PathBuf,
    /// Restore standard tensors
    #[arg(long)]
    undo: bool,
    /// Go on although the file has holes in its tensors, as those weights really are zero
    #[arg(long)]
    allow_holes: bool,
    #[command(flatten)]
    output: Output,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    ensure!(args.out.symlink_metadata().is_err(), "{} exists: choose another name, or remove it", args.out.display());
    let model = Gguf::read_whole(&args.input)?;
    if !args.allow_holes
        && let Some(complaint) = model.find_hole()
    {
        bail!("{complaint}{IF_REALLY_ZERO} --allow-holes");
    }
    let layout = if args.undo { Layout::standard(&model) } else { Layout::packed(&model) };
    let layout = layout.with_context(|| format!("cannot repack {}", args.input.display()))?;
    let bytes =
        writer::write(&model, &layout, &args.out).with_context(|| format!("{} was not written", args.out.display()))?;
    let kind = if args.undo { "standard" } else { "expert-major" };
    let report = json!({"path": args.out.to_string_lossy(), "layout": kind, "bytes": bytes, "verified": true});
    args.output.print(&report, || format!("Wrote and verified {} ({}, {kind}).", args.out.display(), size(bytes)))
}
