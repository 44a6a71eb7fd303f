//! `expert-arena clean`

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::hub::ledger;
use crate::kept::{self, Kind};
use crate::report::size;

/// Remove what `disk` shows. Your own model files, and other programs' downloads, are never touched
#[derive(clap::Args)]
pub(crate) struct Args {
    /// What to remove
    #[arg(value_name = "KIND", ignore_case = true, required_unless_present = "all")]
    kinds: Vec<Kind>,
    /// Remove every kind
    #[arg(long, conflicts_with = "kinds")]
    all: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let kinds = if args.all { Kind::value_variants() } else { &args.kinds };
    let mut freed = 0;
    let mut left = String::new();
    for &kind in kinds {
        for item in kept::list(kind)? {
            if !item.is_ours {
                left += &format!("\n  {}", item.path.display());
                continue;
            }
            item.remove()?;
            println!("Removed {}", item.path.display());
            freed += item.bytes;
        }
    }
    if kinds.contains(&Kind::Models) {
        ledger::drop_missing()?;
    }
    println!("{} freed", size(freed));
    ensure!(left.is_empty(), "these may not be ours, so they were left. Remove them yourself if they are:{left}");
    Ok(())
}
