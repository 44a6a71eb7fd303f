//! A user's command, turned into one that has the plug-in.

use std::ffi::OsString;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use expert_arena::internal::settings::{FLAGS, Flag, PluginFlags, take_flags};

use super::additions;
use super::program::Program;
use super::proof::{output_of, prove_program, refuse_another_back_end};
use crate::process::ask;
use crate::report::command_line;

/// Ollama cannot be asked which engine or GPU it will use.
const OLLAMA_NOTE: &str = "Models on ollama's Go engine, such as Qwen3-MoE, run without the cache, and its log then \
                           says so. Beside a GPU, a model that fits in memory is faster without `expert-arena run`";

pub(crate) struct Launch {
    pub command: Command,
    /// What was added, for the user.
    pub notes: Vec<String>,
    /// It is a server with the plug-in, which cannot see when a conversation is about to be saved.
    pub has_unwatched_prompt_cache: bool,
    /// Whether `-t` may be added.
    pub takes_threads: bool,
    /// Whether `-cmoe` may be added.
    pub takes_cpu_moe: bool,
    pub has_plugin: bool,
}

pub(crate) fn is_patched(program: &Path) -> bool {
    ask(program, &["--expert-cache-version"]).is_ok()
}

fn variables() -> impl Iterator<Item = String> {
    FLAGS.iter().filter_map(Flag::variable)
}

/// Whether the user has set one of the cache's flags or variables.
pub(crate) fn is_asked_for(flags: &[String]) -> bool {
    !flags.is_empty() || variables().any(|variable| std::env::var_os(variable).is_some())
}

fn help_of_program(program: Program) -> Result<String> {
    let mut command = program.command();
    command.arg("--help");
    output_of(command)
}

pub(crate) fn help_of(server: &Path) -> Result<String> {
    help_of_program(Program::server(server))
}

/// Until November 2025, llama-server left the tokens of a failed batch in their slot, as if they had been computed.
/// `--models-dir` came a few weeks after the fix.
fn keeps_failed_tokens(help: &str) -> bool {
    help.contains("--port") && !help.contains("--models-dir")
}

impl Launch {
    /// Nothing may be added to it.
    pub(crate) fn as_typed(program: &Path, arguments: &[OsString]) -> Self {
        let mut command = Command::new(program);
        command.args(arguments);
        Self {
            command,
            notes: Vec::new(),
            has_unwatched_prompt_cache: false,
            takes_threads: false,
            takes_cpu_moe: false,
            has_plugin: false,
        }
    }

    /// With the plug-in, if the arguments ask for the cache and the server does not have it built in.
    pub(crate) fn of_server(server: &Path, mut arguments: Vec<OsString>) -> Result<Self> {
        let program = Program::server(server);
        arguments.splice(..0, program.first_words().into_iter().map(OsString::from));
        let mut own = arguments.clone();
        let flags = take_flags(&mut own).unwrap_or_default();
        if is_asked_for(&flags) && !is_patched(server) {
            return Self::prepare(program, &own, flags);
        }
        Ok(Self { takes_threads: true, ..Self::as_typed(server, &arguments) })
    }

    /// `arguments` are the host's own, and `flags` the cache's.
    pub(crate) fn prepare(program: Program, arguments: &[OsString], flags: Vec<String>) -> Result<Self> {
        let mut untouched = Self::as_typed(program.path, arguments);
        let flags = PluginFlags(flags).with_variables()?;
        for variable in variables() {
            // A patched host would obey it as well.
            untouched.command.env_remove(variable);
        }
        let (settings, doubts) = flags.read()?;
        if !settings.is_enabled {
            untouched.notes.push("The cache is off, so nothing was added".to_owned());
            return Ok(untouched);
        }
        if let Some(address) = settings.listen {
            TcpListener::bind(address).with_context(|| format!("--expert-cache-listen: cannot listen on {address}"))?;
        }

        refuse_another_back_end()?;
        let proof = prove_program(program)?;
        let mut command = untouched.command;
        let mut notes: Vec<String> = doubts.iter().map(|doubt| format!("warning: {doubt}")).collect();
        let help = help_of_program(program)?;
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
        if program.is_ollama() {
            notes.push(OLLAMA_NOTE.to_owned());
        }
        Ok(Self {
            command,
            notes,
            has_unwatched_prompt_cache: help.contains("--cache-ram") && help.contains("--port"),
            takes_threads: help.contains("--threads"),
            takes_cpu_moe: help.contains("--cpu-moe"),
            has_plugin: true,
        })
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
