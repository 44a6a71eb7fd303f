//! `expert-arena cache`

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use expert_arena::internal::typed::Size;
use expert_arena::internal::{PromptFolder, PromptModel, PromptSelection, SsdFolder, SsdModel, StoredConversation};
use expert_arena::{Level, Log, Model, SsdConfig};
use serde_json::json;

use crate::progress::Progress;
use crate::report::{Output, counted, or_unknown, size, table};
use expert_arena::internal::gguf::Gguf;

/// Manage the directory given to --expert-cache-ssd or --expert-cache-prompts, even while servers use it
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show what it holds, by model
    List { dir: PathBuf },
    /// Check every entry's checksums, and remove the bad ones; exits 1 if there were any
    Verify { dir: PathBuf },
    /// Copy a model's experts into it, the hottest first if the model has been served before
    Warm {
        dir: PathBuf,
        model: PathBuf,
        /// The cap on the whole directory [default: what it holds, and half of the free space]
        #[arg(long, value_name = "SIZE", value_parser = crate::typed::size)]
        mib: Option<Size>,
    },
    /// Remove its entries, and nothing else
    Clear(ClearArgs),
}

#[derive(clap::Args)]
struct ClearArgs {
    dir: PathBuf,
    /// Only those of the model whose identity, as `list` shows it, starts with this
    #[arg(long, value_name = "ID")]
    only: Option<String>,
    /// Only the stored prompts of the conversation whose id, as `list` shows it, starts with this
    #[arg(long, value_name = "ID")]
    conversation: Option<String>,
    /// Only stored prompts that have not been used for this long, such as 12h or 30d
    #[arg(long, value_name = "AGE", value_parser = expert_arena::internal::typed::age)]
    older_than: Option<Duration>,
}

fn row(model: &SsdModel) -> [String; 5] {
    [
        model.identity[..8].to_owned(),
        format!("{} of {}", model.entries, or_unknown(model.experts, |experts| experts.to_string())),
        size(model.bytes),
        if model.in_use { "yes" } else { "no" }.to_owned(),
        or_unknown(model.source.as_deref(), str::to_owned),
    ]
}

fn prompt_row(model: &PromptModel) -> [String; 5] {
    [
        model.identity[..8].to_owned(),
        model.entries.to_string(),
        model.tokens.to_string(),
        size(model.bytes),
        or_unknown(model.source.as_deref(), str::to_owned),
    ]
}

fn conversation_row(model: &PromptModel, conversation: &StoredConversation) -> [String; 5] {
    let last_used = match conversation.unused_seconds {
        seconds @ ..120 => format!("{seconds} s ago"),
        seconds @ ..7200 => format!("{} min ago", seconds / 60),
        seconds @ ..172_800 => format!("{} h ago", seconds / 3600),
        seconds => format!("{} days ago", seconds / 86_400),
    };
    let tokens = conversation.tokens.to_string();
    [conversation.id[..8].to_owned(), last_used, tokens, size(conversation.bytes), model.identity[..8].to_owned()]
}

/// The number of entries of each identity that is `chosen`, whether they are experts or prompts.
fn entry_counts(experts: &SsdFolder, prompts: &PromptFolder, chosen: impl Fn(&str) -> bool) -> Result<Vec<u64>> {
    let of_experts = experts.models()?.into_iter().map(|model| (model.identity, model.entries));
    let of_prompts = prompts.models()?.into_iter().map(|model| (model.identity, model.entries));
    Ok(of_experts.chain(of_prompts).filter(|(identity, _)| chosen(identity)).map(|(_, entries)| entries).collect())
}

fn list(dir: &Path, output: Output) -> Result<()> {
    let models = SsdFolder::open(dir)?.models()?;
    let prompts = PromptFolder::within(dir).models()?;
    let mut report = json!({"models": models});
    let mut tables = Vec::new();
    if !models.is_empty() {
        tables.push(table(["Identity", "Experts", "Size", "In use", "Model"], models.iter().map(row)));
    }
    if !prompts.is_empty() {
        report["prompts"] = json!(prompts);
        tables.push(table(["Identity", "Prompts", "Tokens", "Size", "Model"], prompts.iter().map(prompt_row)));
    }
    let mut conversations = Vec::new();
    for model in &prompts {
        conversations.extend(model.conversations.iter().map(|conversation| conversation_row(model, conversation)));
    }
    if !conversations.is_empty() {
        tables.push(table(["Conversation", "Last used", "Tokens", "Size", "Identity"], conversations));
    }
    output.print(&report, || {
        if tables.is_empty() {
            return format!("{} holds no experts or prompts.", dir.display());
        }
        tables.join("\n\n")
    })
}

fn verify(dir: &Path, output: Output) -> Result<()> {
    let folder = SsdFolder::open(dir)?;
    let prompts = PromptFolder::within(dir);
    let mut progress = Progress::new("Checking entries", entry_counts(&folder, &prompts, |_| true)?.iter().sum());
    let mut sound = 0;
    let mut bad = Vec::new();
    let mut note = |path: &Path, is_sound: bool| {
        if is_sound {
            sound += 1;
        } else {
            bad.push(path.display().to_string());
        }
        progress.advance(1);
    };
    folder.verify(&mut note)?;
    prompts.verify(&mut note)?;
    drop(progress);
    let removed: String = bad.iter().map(|path| format!("bad, and removed: {path}\n")).collect();
    let summary = format!("{removed}{} sound.", counted(sound, "entry is", "entries are"));
    output.print(&json!({"sound": sound, "corrupt": bad}), || summary)?;
    ensure!(
        bad.is_empty(),
        "{} bad; what was lost will be read or computed again",
        counted(bad.len() as u64, "entry was", "entries were")
    );
    Ok(())
}

fn warm(dir: &Path, path: &Path, cap: Option<Size>, output: Output) -> Result<()> {
    let file = Gguf::read_whole(&crate::hub::file_of(path)?)?;
    ensure!(!file.layers.is_empty(), "{} has no experts", path.display());
    let log = Log::new(|level, message| {
        if level == Level::Warning {
            eprintln!("warning: {message}");
        }
    });
    let experts = file.layers.iter().map(|layer| u64::from(layer.experts)).sum();
    let mut config = SsdConfig::new(dir);
    config.budget_bytes = cap.and_then(|cap| cap.of_disks(&[dir.to_owned()]));
    let profiles = expert_arena::internal::cache_directory().map(|cache| cache.join("profiles"));

    let mut progress = Progress::new("Copying experts", experts);
    // A server refuses such a file for itself, and a finished download has another identity.
    file.warn_of_holes();
    let model = Model::open_allowing_holes(&file.paths, &file.layers, log)?;
    let stats = model.warm_ssd(&config, profiles.as_deref(), |done| progress.reach(done))?;
    drop(progress);
    output.print(&json!({"experts": experts, "ssd": stats}), || {
        format!(
            "{} of {experts} experts are cached. Wrote {}; the directory uses {} of {}.",
            stats.resident,
            size(stats.bytes_written),
            size(stats.used_bytes),
            size(stats.budget_bytes)
        )
    })
}

fn check_one_conversation(prompts: &PromptFolder, start: &str) -> Result<()> {
    let conversations = prompts.models()?.into_iter().flat_map(|model| model.conversations);
    let count = conversations.filter(|conversation| conversation.id.starts_with(start)).count();
    ensure!(count == 1, "--conversation matches {count} conversations: see `expert-arena cache list`");
    Ok(())
}

fn clear(args: &ClearArgs, output: Output) -> Result<()> {
    let dir = &args.dir;
    let only = args.only.as_deref();
    let folder = SsdFolder::open(dir)?;
    let prefix = only.unwrap_or("").trim();
    let is_chosen = |identity: &str| identity.starts_with(prefix);
    let prompts = PromptFolder::within(dir);
    let chosen = entry_counts(&folder, &prompts, is_chosen)?;
    ensure!(
        only.is_none() || chosen.len() == 1,
        "--only matches {} models: see `expert-arena cache list`",
        chosen.len()
    );
    let conversation = args.conversation.as_deref().map(str::trim);
    if let Some(start) = conversation {
        check_one_conversation(&prompts, start)?;
    }
    let mut progress = Progress::new("Removing entries", chosen.iter().sum());
    let mut entries = 0;
    let mut bytes = 0;
    let mut note = |freed: u64| {
        entries += 1;
        bytes += freed;
        progress.advance(1);
    };
    if conversation.is_none() && args.older_than.is_none() {
        folder.clear(is_chosen, &mut note)?;
    }
    let age = args.older_than.unwrap_or_default();
    prompts.clear(PromptSelection { model: prefix, conversation, age }, &mut note)?;
    drop(progress);
    let report = json!({"removed": entries, "bytes": bytes});
    output.print(&report, || format!("Removed {} ({}).", counted(entries, "entry", "entries"), size(bytes)))
}

pub(crate) fn run(args: &Args) -> Result<()> {
    match &args.action {
        Action::List { dir } => list(dir, args.output),
        Action::Verify { dir } => verify(dir, args.output),
        Action::Warm { dir, model, mib } => warm(dir, model, *mib, args.output),
        Action::Clear(chosen) => clear(chosen, args.output),
    }
}
