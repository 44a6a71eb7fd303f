//! `expert-arena disk`

use anyhow::Result;
use clap::ValueEnum;
use serde_json::json;

use crate::kept::{self, Item, Kind};
use crate::report::{Output, size, table};

/// Show what is kept on disk: builds, programs, models, profiles and records
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    output: Output,
}

fn row(item: &Item) -> [String; 3] {
    let kind = item.kind.to_possible_value().map(|value| value.get_name().to_owned());
    let doubt = if item.is_ours { "" } else { " (may not be ours)" };
    [kind.unwrap_or_default(), size(item.bytes), format!("{}{doubt}", item.path.display())]
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let mut items = Vec::new();
    for &kind in Kind::value_variants() {
        items.extend(kept::list(kind)?);
    }
    items.retain(|item| item.bytes > 0);
    let total: u64 = items.iter().map(|item| item.bytes).sum();
    args.output.print(&json!({"items": items, "bytes": total}), || {
        format!(
            "{}\n{} in all. `expert-arena clean KIND` removes a kind.\n\
             An SSD tier is where you put it: `expert-arena cache --help` shows how to list and clear one.",
            table(["Kind", "Size", "Place"], items.iter().map(row)),
            size(total)
        )
    })
}
