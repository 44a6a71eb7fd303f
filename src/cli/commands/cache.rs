//! `expert-arena cache`

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use expert_arena::{Level, Log, Model, SsdConfig, SsdFolder, SsdModel};
use serde_json::json;

use crate::gguf::Gguf;
use crate::report::{MIB, Output, Progress, or_unknown, size, table};

/// Manage the directory given to --expert-cache-ssd, even while servers use it
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show what it holds, by model
    List { dir: PathBuf },
    /// Check every entry's SHA-256, and remove the bad ones; exits 1 if there were any
    Verify { dir: PathBuf },
    /// Copy a model's experts into it, the hottest first if the model has been served before
    Warm {
        dir: PathBuf,
        model: PathBuf,
        /// The cap on the whole directory [default: what it holds, and half of the free space]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=1 << 30))]
        mib: Option<u64>,
    },
    /// Remove its entries, and nothing else
    Clear {
        dir: PathBuf,
        /// Only those of the model whose identity, as `list` shows it, starts with this
        #[arg(long, value_name = "ID")]
        only: Option<String>,
    },
}

fn list(dir: &Path, output: Output) -> Result<()> {
    let models = SsdFolder::open(dir)?.models()?;
    let row = |model: &SsdModel| {
        let entries = format!("{} of {}", model.entries, or_unknown(model.experts, |experts| experts.to_string()));
        let in_use = if model.in_use { "yes" } else { "no" };
        [
            model.identity[..8].to_owned(),
            entries,
            size(model.bytes),
            in_use.to_owned(),
            or_unknown(model.source.clone(), |path| path),
        ]
    };
    let rows = [["Identity", "Experts", "Size", "In use", "Model"].map(String::from)]
        .into_iter()
        .chain(models.iter().map(row));
    output.print(&json!({"models": models}), || match models.is_empty() {
        true => format!("{} holds no experts.", dir.display()),
        false => table(&rows.collect::<Vec<_>>()),
    })
}

fn verify(dir: &Path, output: Output) -> Result<()> {
    let folder = SsdFolder::open(dir)?;
    let mut progress = Progress::new("Checking entries", folder.models()?.iter().map(|model| model.entries).sum());
    let (mut sound, mut bad) = (0, Vec::new());
    folder.verify(|path, is_sound| {
        if is_sound {
            sound += 1
        } else {
            bad.push(path.display().to_string())
        }
        progress.advance(1);
    })?;
    drop(progress);
    let removed: String = bad.iter().map(|path| format!("bad, and removed: {path}\n")).collect();
    output.print(&json!({"sound": sound, "corrupt": bad}), || format!("{removed}{sound} entries are sound."))?;
    ensure!(bad.is_empty(), "{} entries were bad; their experts will be read from the model again", bad.len());
    Ok(())
}

fn warm(dir: &Path, model: &Path, mib: Option<u64>, output: Output) -> Result<()> {
    let file = Gguf::read_whole(model)?;
    let layers = file.layers();
    ensure!(!layers.is_empty(), "{} has no experts", model.display());
    let log = Log::new(|level, message| {
        if level == Level::Warning {
            eprintln!("warning: {message}");
        }
    });
    let (experts, mut config) = (layers.iter().map(|layer| u64::from(layer.experts)).sum(), SsdConfig::new(dir));
    config.budget_bytes = mib.map(|mib| mib * MIB);
    let (profiles, mut progress) = (
        expert_arena::cache_directory().map(|cache| cache.join("profiles")),
        Progress::new("Copying experts", experts),
    );
    let stats =
        Model::open(&file.paths, &layers, log)?.warm_ssd(&config, profiles.as_deref(), |done| progress.reach(done))?;
    drop(progress);
    output.print(&json!({"experts": experts, "ssd": stats}), || {
        let [written, used, cap] = [stats.bytes_written, stats.used_bytes, stats.budget_bytes].map(size);
        format!(
            "{} of {experts} experts are cached. Wrote {written}; the directory uses {used} of {cap}.",
            stats.resident
        )
    })
}

fn clear(dir: &Path, only: Option<&str>, output: Output) -> Result<()> {
    let (folder, is_chosen) = (SsdFolder::open(dir)?, |identity: &str| identity.starts_with(only.unwrap_or("").trim()));
    let chosen: Vec<_> = folder.models()?.into_iter().filter(|model| is_chosen(&model.identity)).collect();
    ensure!(
        only.is_none() || chosen.len() == 1,
        "--only matches {} models: see `expert-arena cache list`",
        chosen.len()
    );
    let (mut progress, mut entries, mut bytes) =
        (Progress::new("Removing entries", chosen.iter().map(|model| model.entries).sum()), 0, 0);
    folder.clear(is_chosen, |freed| {
        (entries, bytes) = (entries + 1, bytes + freed);
        progress.advance(1);
    })?;
    drop(progress);
    output
        .print(&json!({"removed": entries, "bytes": bytes}), || format!("Removed {entries} entries ({}).", size(bytes)))
}

pub fn run(args: &Args) -> Result<()> {
    match &args.action {
        Action::List { dir } => list(dir, args.output),
        Action::Verify { dir } => verify(dir, args.output),
        Action::Warm { dir, model, mib } => warm(dir, model, *mib, args.output),
        Action::Clear { dir, only } => clear(dir, only.as_deref(), args.output),
    }
}
