//! One model's server, with the flags that its plan adds to the user's.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use expert_arena::internal::gguf::Gguf;
use expert_arena::internal::measure_reads;
use expert_arena::internal::settings::take_flags;

use super::address::DEFAULT_PORT;
use crate::beside_gpu::BesideGpu;
use crate::machine::Machine;
use crate::placement::Gpus;
use crate::planning::context::{self, Room};
use crate::planning::flags::{self, Flag, Placement};
use crate::planning::server_flags::{self, GPU_LAYERS, RPC, ServerFlags, TENSOR_SPLIT, Usage};
use crate::planning::sizes::Sizes;
use crate::planning::{prompt_cache, threads};
use crate::plugin_host::{Launch, Program, help_of, is_asked_for, is_patched};
use crate::process::hand_over;
use crate::programs;
use crate::report::{MIB, command_line};
use crate::team::{Addresses, Load, Local, Survey, Team};

/// As long as a worker takes over its own.
const DISK_MEASURING_TIME: Duration = Duration::from_millis(500);

pub(super) struct Planned {
    pub added: Vec<Flag>,
    /// The user's.
    pub flags: Vec<String>,
    /// Of the placement, if there was anything to choose.
    why: String,
}

fn choose_context(model: &Gguf, sizes: &Sizes, usage: &Usage, room: Room) -> u64 {
    let context = context::choose(model, sizes, usage, room);
    if usage.context.is_none() {
        let each = context / usage.context_shares;
        eprintln!("A request may have {each} tokens, which suits this model and memory. To change that, add -c N");
    }
    context
}

impl Planned {
    pub(super) fn unplanned(flags: Vec<String>) -> Self {
        Self { added: vec![Flag::cache()], flags, why: String::new() }
    }

    pub(super) fn on_this_machine(server: &Path, model: &Gguf, flags: Vec<String>) -> Result<Self> {
        let given = ServerFlags(&flags);
        let gpus = Gpus::of(server, programs::devices(server, given.given(RPC).as_deref())?);
        let sizes = Sizes::of(model)?;
        let usage = given.usage()?;
        let room = Room { ram: Machine::describe().available_memory_bytes, vram: programs::free_vram(&gpus.listed) };
        let context = choose_context(model, &sizes, &usage, room);
        let choice = gpus.choose(model, &sizes, given, gpus.room_for_experts(model, &sizes, &usage, context));
        let mut planned = Self { added: flags::for_model(model, context, choice.placement), flags, why: choice.why };
        if !gpus.listed.is_empty() && !model.layers.is_empty() && !is_patched(server) {
            planned.leave_out_needless_plugin(server, &model.paths[0])?;
        }
        Ok(planned)
    }

    /// As `run` does beside a GPU, but with the bits that the cache would have given.
    fn leave_out_needless_plugin(&mut self, server: &Path, model: &Path) -> Result<()> {
        let mut arguments: Vec<OsString> = self.flags.iter().map(OsString::from).collect();
        if is_asked_for(&take_flags(&mut arguments)?) {
            return Ok(());
        }
        arguments.extend(["-m".into(), model.into()]);
        arguments.extend(flags::words(&self.added, ServerFlags(&self.flags)).iter().map(OsString::from));
        let gpu = BesideGpu::of(Program::server(server), &arguments);
        let Some(reason) = gpu.as_ref().and_then(BesideGpu::reason_to_step_aside) else { return Ok(()) };
        self.added.retain(|flag| !flag.is_cache());
        if help_of(server)?.contains("--no-repack") {
            self.added.push(Flag::no_repack());
        }
        self.why = reason.to_owned();
        Ok(())
    }

    pub(super) fn with_workers(
        server: &Path,
        model: &Gguf,
        mut flags: Vec<String>,
        others: &Addresses,
    ) -> Result<Self> {
        let given = ServerFlags(&flags);
        let has_cache = !model.layers.is_empty() && !given.turns_cache_off();
        ensure!(
            has_cache,
            "workers need a model with experts, and the cache. For llama.cpp's own --rpc, give it after --"
        );
        ensure!(given.given(RPC).is_none(), "--rpc is also given after --, or in LLAMA_ARG_RPC: give it once");
        let survey = Survey::take(server, others)?;
        let sizes = Sizes::of(model)?;
        let usage = given.usage()?;
        let file = &model.paths[model.layers[0].parts[0].file as usize];
        let local = Local {
            memory_bytes: Machine::describe().available_memory_bytes,
            budget_bytes: given.ram_arena_bytes()?,
            disk_bytes_per_second: measure_reads(file, sizes.read_bytes.min(16 * MIB) as usize, DISK_MEASURING_TIME)?.0,
        };
        let room = Room { ram: local.memory_bytes.saturating_add(survey.memory_bytes()), vram: None };
        let context = choose_context(model, &sizes, &usage, room);
        let load = Load::of(model, &sizes, &usage, context)?;
        let team = Team::divide(&load, &survey, local, given)?;
        team.keep(&load);

        let mut why = team.report(&load).text();
        if !programs::devices(server, None)?.is_empty() {
            why += "\nWith --rpc, this machine computes on its CPU, and does not use its GPU";
        }
        let mut added = flags::for_model(model, context, Placement::Stock);
        added.extend(team.flags());
        server_flags::take(&mut flags, TENSOR_SPLIT);
        server_flags::take(&mut flags, GPU_LAYERS);
        Ok(Self { added, flags, why })
    }

    /// `model` is for a server that is not told of one in the flags. `announce` is called just before it runs.
    pub(super) fn run(mut self, server: &Path, model: Option<&Path>, announce: impl FnOnce(ServerFlags)) -> Result<()> {
        let given = ServerFlags(&self.flags);
        if !is_patched(server) {
            // Older hosts have another default.
            self.added.push(Flag::port(DEFAULT_PORT));
        }
        let added = flags::words(&self.added, given);
        let mut arguments: Vec<OsString> = model.map_or(Vec::new(), |path| vec!["-m".into(), path.into()]);
        arguments.extend(added.iter().chain(&self.flags).map(OsString::from));
        let mut launch = Launch::of_server(server, arguments)?;
        if model.is_some() {
            // The server would fetch that one instead.
            launch.command.env_remove("LLAMA_ARG_HF_REPO");
        }
        prompt_cache::add_limit(&mut launch);
        threads::add_limit(&mut launch);
        // The user's own flags are not repeated, as they may hold keys.
        eprintln!("Running {} with {}", server.display(), command_line(&added));
        launch.print_notes();
        if !self.why.is_empty() {
            eprintln!("{}", self.why);
        }
        announce(given);
        hand_over(launch.command).with_context(|| format!("cannot run {}", server.display()))
    }
}
