//! A user's command, turned into one that has the plug-in.

use std::ffi::OsString;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use expert_arena::internal::settings::{FLAGS, Flag, PluginFlags, take_flags};

use super::additions;
use super::proof::{is_ollama, output_of, prove, refuse_another_back_end};
use crate::process::ask;
use crate::report::command_line;

pub(crate) struct Launch {
    pub command: Command,
    /// What was added, for the user.
    pub notes: Vec<String>,
    /// It is a server with the plug-in, which cannot see when a conversation is about to be saved.
    pub has_unwatched_prompt_cache: bool,
    /// Whether `-t` may be added.
    pub takes_threads: bool,
}

pub(crate) fn is_patched(program: &Path) -> bool {
    ask(program, &["--expert-cache-version"]).is_ok()
}

fn variables() -> impl Iterator<Item = String> {
    FLAGS.iter().filter_map(Flag::variable)
}

pub(crate) fn help_of(program: &Path) -> Result<String> {
    let mut command = Command::new(program);
    command.arg("--help");
    output_of(command)
}

/// Until November 2025, llama-server left the tokens of a failed batch in their slot, as if they had been computed.
/// `--models-dir` came a few weeks after the fix.
fn keeps_failed_tokens(help: &str) -> bool {
    help.contains("--port") && !help.contains("--models-dir")
}

impl Launch {
    /// With the plug-in, if the arguments ask for the cache and the server does not have it built in.
    pub(crate) fn of_server(server: &Path, arguments: Vec<OsString>) -> Result<Self> {
        let mut own = arguments.clone();
        let flags = take_flags(&mut own).unwrap_or_default();
        let is_asked_for = !flags.is_empty() || variables().any(|variable| std::env::var_os(variable).is_some());
        if is_asked_for && !is_patched(server) {
            return Self::prepare(server, &own, flags);
        }
        let mut command = Command::new(server);
        command.args(arguments);
        Ok(Self { command, notes: Vec::new(), has_unwatched_prompt_cache: false, takes_threads: true })
    }

    /// `arguments` are the host's own, and `flags` the cache's.
    pub(crate) fn prepare(program: &Path, arguments: &[OsString], flags: Vec<String>) -> Result<Self> {
        let mut command = Command::new(program);
        command.args(arguments);
        let flags = PluginFlags(flags).with_variables()?;
        for variable in variables() {
            // A patched host would obey it as well.
            command.env_remove(variable);
        }
        let (settings, doubts) = flags.read()?;
        if !settings.is_enabled {
            let notes = vec!["The cache is off, so nothing was added".to_owned()];
            return Ok(Self { command, notes, has_unwatched_prompt_cache: false, takes_threads: false });
        }
        if let Some(address) = settings.listen {
            TcpListener::bind(address).with_context(|| format!("--expert-cache-listen: cannot listen on {address}"))?;
        }
        let is_server = arguments.first().is_some_and(|verb| verb == "serve" || verb == "start");
        ensure!(is_server || !is_ollama(program), "only `ollama serve` loads models, so that is what takes the cache");

        refuse_another_back_end()?;
        let proof = prove(program)?;
        let mut notes: Vec<String> = doubts.iter().map(|doubt| format!("warning: {doubt}")).collect();
        let help = help_of(program)?;
        for (variable, value) in proof.environment(flags.0, keeps_failed_tokens(&help)) {
            notes.push(format!("Added {variable}={}", command_line(&[value.to_string_lossy().into_owned()])));
            command.env(variable, value);
        }
        let mut added = additions::for_host(&help, arguments);
        if proof.trigger.first().is_some_and(|flag| !additions::is_given(arguments, flag)) {
            added.extend(proof.trigger);
        }
        command.args(&added);
        if !added.is_empty() {
            notes.push(format!("Added {}", command_line(&added.into_iter().map(String::from).collect::<Vec<_>>())));
        }
        notes.push("Weights are not repacked, so the output is that of this program with --no-repack".to_owned());
        let has_batch_size =
            ["-ub", "--ubatch-size", "LLAMA_ARG_UBATCH"].map(|name| additions::is_given(arguments, name));
        if help.contains("--ubatch-size") && !has_batch_size.contains(&true) {
            notes.push(
                "A long prompt reads the experts once for each 512 tokens. `-b 4096 -ub 4096` reads less, \
                 but takes more memory and changes the output's last bits"
                    .to_owned(),
            );
        }
        let has_unwatched_prompt_cache = help.contains("--cache-ram") && help.contains("--port");
        Ok(Self { command, notes, has_unwatched_prompt_cache, takes_threads: help.contains("--threads") })
    }

    pub(crate) fn words(&self) -> Vec<String> {
        self.command.get_args().map(|word| word.to_string_lossy().into_owned()).collect()
    }

    pub(crate) fn print_notes(&self) {
        for note in &self.notes {
            eprintln!("{note}");
        }
    }
}
