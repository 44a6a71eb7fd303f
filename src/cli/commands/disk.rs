//! `expert-arena disk`

use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;
use expert_arena::internal::{PromptFolder, SsdFolder, noted_places};
use serde::Serialize;
use serde_json::json;

use crate::kept::{self, Item, Kind};
use crate::report::{Output, counted, size, table};

/// Show what is kept on disk: builds, programs, models, stored conversations and the rest
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    output: Output,
}

/// What servers have put in a directory of the user's choice.
#[derive(Serialize)]
struct Stored {
    path: PathBuf,
    conversations: usize,
    conversation_bytes: u64,
    expert_bytes: u64,
}

impl Stored {
    /// A directory that has gone, or cannot be read, holds nothing.
    fn within(path: PathBuf) -> Self {
        let prompts = PromptFolder::within(&path).models().unwrap_or_default();
        let experts = SsdFolder::open(&path).and_then(|folder| folder.models()).unwrap_or_default();
        Self {
            conversations: prompts.iter().map(|model| model.conversations.len()).sum(),
            conversation_bytes: prompts.iter().map(|model| model.bytes).sum(),
            expert_bytes: experts.iter().map(|model| model.bytes).sum(),
            path,
        }
    }

    fn bytes(&self) -> u64 {
        self.conversation_bytes + self.expert_bytes
    }

    fn rows(&self) -> impl Iterator<Item = [String; 3]> {
        let conversations = counted(self.conversations as u64, "stored conversation", "stored conversations");
        let kinds = [(conversations, self.conversation_bytes), ("SSD tier".to_owned(), self.expert_bytes)];
        let held = kinds.into_iter().filter(|(_, bytes)| *bytes > 0);
        held.map(|(kind, bytes)| [kind, size(bytes), self.path.display().to_string()])
    }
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
    let mut stored: Vec<Stored> = noted_places().into_iter().map(Stored::within).collect();
    stored.retain(|place| place.bytes() > 0);
    let total: u64 = items.iter().map(|item| item.bytes).chain(stored.iter().map(Stored::bytes)).sum();
    args.output.print(&json!({"items": items, "stored": stored, "bytes": total}), || {
        let rows = items.iter().map(row).chain(stored.iter().flat_map(Stored::rows));
        format!(
            "{}\n{} in all. `expert-arena clean KIND` removes a kind.\n\
             Stored conversations and SSD tiers are where you put them, and `expert-arena cache --help` shows how to \
             list and clear them.",
            table(["Kind", "Size", "Place"], rows),
            size(total)
        )
    })
}
