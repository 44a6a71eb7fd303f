//! A host's program, and how to ask it something. `llama` and `ollama` take a verb before any flag.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

/// The others, such as `update`, would act even when they are only asked for their version.
const LLAMA_VERBS: [&str; 9] =
    ["serve", "server", "cli", "client", "completion", "complete", "bench", "batched-bench", "perplexity"];
const OLLAMA_VERBS: [&str; 2] = ["serve", "start"];

#[derive(Clone, Copy)]
pub(crate) struct Program<'a> {
    pub path: &'a Path,
    llama_verb: Option<&'static str>,
}

fn is_named(path: &Path, name: &str) -> bool {
    path.file_stem().is_some_and(|stem| stem == name)
}

impl<'a> Program<'a> {
    /// For `llama`, that is `llama serve`.
    pub(crate) fn server(path: &'a Path) -> Self {
        Self { path, llama_verb: is_named(path, "llama").then_some("serve") }
    }

    /// Fails if these arguments have it do something that loads no model.
    pub(crate) fn of(path: &'a Path, arguments: &[OsString]) -> Result<Self> {
        let typed = arguments.first().cloned().unwrap_or_default();
        let mut program = Self::server(path);
        if program.is_ollama() {
            let is_server = OLLAMA_VERBS.iter().any(|verb| typed == *verb);
            ensure!(is_server, "only `ollama serve` loads models, so that is what takes the cache");
        }
        if program.llama_verb.is_some() {
            program.llama_verb = LLAMA_VERBS.into_iter().find(|verb| typed == *verb);
            ensure!(
                program.llama_verb.is_some(),
                "`llama` takes the cache only with one of these first: {}",
                LLAMA_VERBS.join(", ")
            );
        }
        Ok(program)
    }

    pub(crate) fn is_ollama(self) -> bool {
        is_named(self.path, "ollama")
    }

    /// Others, such as llama-bench, give the same flags other meanings.
    pub(crate) fn has_servers_flags(self) -> bool {
        let is_by_verb = self.llama_verb.is_some_and(|verb| !verb.ends_with("bench"));
        is_by_verb || ["llama-server", "llama-cli", "llama-completion"].iter().any(|name| is_named(self.path, name))
    }

    /// What comes before its flags.
    pub(crate) fn first_words(self) -> Vec<&'static str> {
        self.llama_verb.into_iter().collect()
    }

    pub(super) fn command(self) -> Command {
        let mut command = Command::new(self.path);
        command.args(self.first_words());
        command
    }
}
