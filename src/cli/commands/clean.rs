//! `expert-arena clean`

use anyhow::Result;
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
    if kinds != [Kind::Models] {
        kept::check_cache_is_ours_alone()?;
    }
    let mut freed = 0;
    for &kind in kinds {
        for item in kept::list(kind)? {
            item.remove()?;
            println!("Removed {}", item.path.display());
            freed += item.bytes;
        }
    }
    if kinds.contains(&Kind::Models) {
        ledger::drop_missing()?;
    }
    println!("{} freed", size(freed));
    Ok(())
}
