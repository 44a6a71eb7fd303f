//! Makes plans for one model or several, and measures the machine once for all of them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use expert_arena::PolicyKind;
use expert_arena::internal::gguf::Gguf;
use expert_arena::internal::sizing::Budget;
use expert_arena::internal::typed::Size;

use super::args::Args;
use super::report::{Measured, Plan, Predicted, Source, WithOthers};
use crate::hub::Name;
use crate::machine::{Disk, Machine, rates};
use crate::placement::Gpus;
use crate::planning::budgets::Budgets;
use crate::planning::context::{self, Room};
use crate::planning::first_token::{BATCH_TOKENS, FirstToken, PromptRates};
use crate::planning::flags::{self, Placement};
use crate::planning::gpu_speed::{GpuSpeed, HostRates};
use crate::planning::server_flags::{self, RAM_ARENA, RPC, ServerFlags, Usage};
use crate::planning::sizes::Sizes;
use crate::planning::speed::{self, LIKELY, Limit, Speed};
use crate::programs;
use crate::report::MIB;
use crate::team::{self, Load, Local, Survey, Team};
use crate::typed;

const USUAL_PROMPT_TOKENS: u64 = 4096;

#[derive(Clone, Copy)]
struct Rates {
    disk: Option<Disk>,
    memory: f64,
    arithmetic: f64,
}

pub(super) struct Planner<'a> {
    args: &'a Args,
    /// For the server.
    flags: Vec<String>,
    survey: Option<Survey>,
    usage: Usage,
    l2_bytes: Option<u64>,
    machine: Machine,
    server: Option<PathBuf>,
    /// `None` if there is no server to ask.
    gpus: Option<Gpus>,
    rates: Option<Rates>,
}

/// With `share` of the experts cached.
fn miss_rate_in(path: &Path, share: f64) -> Result<f64> {
    let trace = crate::trace::read(path)?;
    let all_experts = trace.experts() * trace.layers() as u32;
    let slots = ((f64::from(all_experts) * share) as u32).max(trace.top_k());
    let with_cold_start = trace.miss_rate(slots, PolicyKind::default())?;
    // What a full cache misses is only the cold start, which a long run does not repeat.
    let cold_start = trace.miss_rate(all_experts, PolicyKind::default())? * share;
    Ok((with_cold_start - cold_start).max(0.0))
}

fn measure_disk(model: &Gguf, sizes: &Sizes) -> Option<Disk> {
    let path = &model.paths[0];
    // Holes read at the speed of RAM, so a file that has them would flatter the disk.
    let is_complete = model.check_whole().is_ok() && model.find_hole().is_none();
    let measured = if is_complete {
        Disk::measure_on(path, sizes.read_bytes)
    } else {
        Disk::measure_beside(path, sizes.read_bytes)
    };
    if let Err(error) = &measured {
        eprintln!("warning: the disk was not measured: {error:#}");
    }
    measured.ok()
}

/// `None` if the model does not fit, or if it needs a disk that was not measured. Nothing is then predicted.
fn disk_rate(budgets: &Budgets, measured: &Measured) -> Option<f64> {
    match measured.disk {
        _ if !budgets.fits => None,
        Some(disk) => Some(disk.bytes_per_second),
        None => (budgets.share_cached == 1.0).then_some(f64::INFINITY),
    }
}

impl<'a> Planner<'a> {
    pub(super) fn new(args: &'a Args) -> Result<Self> {
        let flags = server_flags::with_plain_values(&args.flags)?;
        let given = ServerFlags(&flags);
        let mut usage = given.usage()?;
        usage.context = usage.context.or(args.context);
        let servers_l2 = given.given(RAM_ARENA).map(|text| typed::size(&text)).transpose().context(RAM_ARENA[0])?;
        let server = args.programs.find()?;
        let gpus_of = |server| Some(Gpus::of(server, programs::devices(server, given.given(RPC).as_deref()).ok()?));
        let survey_of =
            |others| Survey::take(server.as_deref().context("--rpc needs `expert-arena setup` first")?, others);
        Ok(Self {
            args,
            survey: args.rpc.as_ref().map(survey_of).transpose()?,
            usage,
            l2_bytes: servers_l2.or(args.l2_mib).and_then(Size::of_ram),
            machine: Machine::describe(),
            gpus: server.as_deref().and_then(gpus_of),
            server,
            rates: None,
            flags,
        })
    }

    fn given_memory(&self) -> Option<u64> {
        self.args.free_mib.and_then(Size::of_ram)
    }

    fn room(&self) -> Room {
        Room {
            ram: self.given_memory().unwrap_or(self.machine.available_memory_bytes),
            vram: self.gpus.as_ref().and_then(|gpus| programs::free_vram(&gpus.listed)),
        }
    }

    fn context_and_prompt(&self, model: &Gguf, sizes: &Sizes) -> Result<(u64, u64)> {
        let shares = self.usage.context_shares;
        let mut context = context::choose(model, sizes, &self.usage, self.room());
        if self.usage.context.is_none() {
            context = context.max(self.args.prompt_tokens.unwrap_or(0) * shares);
        }
        let each = context / shares;
        let prompt_tokens = self.args.prompt_tokens.unwrap_or(USUAL_PROMPT_TOKENS.min(each));
        ensure!(prompt_tokens <= each, "a prompt of {prompt_tokens} tokens does not fit a context of {each}");
        Ok((context, prompt_tokens))
    }

    fn budget(&self, sizes: &Sizes) -> Result<Budget> {
        let Some(bytes) = self.l2_bytes else { return Ok(Budget::Automatic) };
        let least_mib = sizes.arena.smallest.div_ceil(MIB);
        ensure!(bytes >= least_mib * MIB, "--l2-mib is too small: this model needs at least {least_mib}");
        Ok(Budget::Fixed(bytes))
    }

    fn measure(&mut self, model: &Gguf, sizes: &Sizes) -> Measured {
        let machine = &self.machine;
        let Rates { disk, memory, arithmetic } = *self.rates.get_or_insert_with(|| {
            eprintln!("Measuring the disk, the memory and the kernels");
            let disk = measure_disk(model, sizes);
            Rates { disk, memory: rates::memory(machine), arithmetic: rates::arithmetic(machine) }
        });
        Measured {
            available_memory_bytes: self.room().ram,
            available_memory_source: if self.given_memory().is_some() { Source::Given } else { Source::Measured },
            memory_bytes_per_second: memory,
            multiply_adds_per_second: arithmetic,
            product_bytes_per_second: speed::product_rate(machine, sizes, memory, arithmetic, 1),
            prompt_product_bytes_per_second: speed::product_rate(machine, sizes, memory, arithmetic, BATCH_TOKENS),
            disk,
            gpus: self.gpus.as_ref().map(|gpus| gpus.listed.clone()),
        }
    }

    fn command(&self, model: &Gguf, name: Option<&Name>, context: u64, placement: Placement) -> Vec<String> {
        let given = ServerFlags(&self.flags);
        let program = self.server.as_deref().unwrap_or(Path::new("llama-server"));
        let mut words = match name {
            Some(name) => ["expert-arena", "serve", &name.to_string(), "--"].map(String::from).to_vec(),
            None => vec![program.display().to_string(), "-m".to_owned(), model.paths[0].display().to_string()],
        };
        words.extend(flags::words(&flags::for_model(model, context, placement), given));
        if let (Some(bytes), None) = (self.l2_bytes, given.given(RAM_ARENA)) {
            words.extend([RAM_ARENA[0].to_owned(), (bytes / MIB).to_string()]);
        }
        words.extend_from_slice(&self.flags);
        words
    }

    fn local(&self, disk_bytes_per_second: f64) -> Local {
        Local { memory_bytes: self.room().ram, budget_bytes: self.l2_bytes, disk_bytes_per_second }
    }

    /// `compute` is a token's, in seconds. The other machines are taken to compute as fast as this one.
    fn with_others(&self, model: &Gguf, sizes: &Sizes, disk: Option<Disk>, compute: f64) -> Result<Option<WithOthers>> {
        let Some(survey) = &self.survey else { return Ok(None) };
        let local = self.local(disk.context("--rpc needs this machine's disk to be measured")?.bytes_per_second);
        let room = Room { ram: local.memory_bytes.saturating_add(survey.memory_bytes()), vram: None };
        let load = Load::of(model, sizes, &self.usage, context::choose(model, sizes, &self.usage, room))?;
        let split = Team::divide(&load, survey, local, ServerFlags(&self.flags))?.report(&load);
        let likely_tokens_per_second = LIKELY.overlapped(compute, split.read_seconds_per_token).recip();
        Ok(Some(WithOthers { split, likely_tokens_per_second }))
    }

    /// In tokens a second.
    fn with_twin(&self, model: &Gguf, sizes: &Sizes, usage: &Usage, disk: f64, compute: f64) -> Option<f64> {
        let load = Load::of(model, sizes, usage, usage.context?).ok()?;
        Some(LIKELY.overlapped(compute, team::reads_with_twin(&load, self.local(disk))?).recip())
    }

    /// `name` is for a model that has not been downloaded.
    pub(super) fn plan(&mut self, model: &Gguf, name: Option<&Name>) -> Result<Plan> {
        let sizes = Sizes::of(model)?;
        let (context, prompt_tokens) = self.context_and_prompt(model, &sizes)?;
        let usage = Usage { context: Some(context), ..self.usage };
        let budgets = Budgets::choose(model, &sizes, &usage, self.room(), self.budget(&sizes)?);
        let miss_rate =
            self.args.trace.as_deref().map(|trace| miss_rate_in(trace, budgets.share_cached)).transpose()?;

        let measured = self.measure(model, &sizes);
        let disk_rate = disk_rate(&budgets, &measured);
        let Measured { product_bytes_per_second, multiply_adds_per_second, .. } = measured;
        let compute = speed::compute_time(&self.machine, &sizes, product_bytes_per_second, multiply_adds_per_second);
        let tokens_per_second =
            disk_rate.map(|disk| Speed::predict(&sizes, budgets.share_cached, miss_rate, compute, disk));
        let first_token = disk_rate.map(|disk| {
            let rates = PromptRates { products: measured.prompt_product_bytes_per_second, disk };
            FirstToken::predict(&model.header, &sizes, &budgets, prompt_tokens, rates)
        });
        let no_gpus = Gpus::default();
        let gpus = self.gpus.as_ref().unwrap_or(&no_gpus);
        let room_for_experts = gpus.room_for_experts(model, &sizes, &usage, context);
        let choice = gpus.choose(model, &sizes, ServerFlags(&self.flags), room_for_experts);
        let with_gpu = disk_rate.filter(|_| !gpus.listed.is_empty() && sizes.experts > 0).map(|disk| {
            let link = gpus.check.as_ref().and_then(|check| check.link_bytes_per_second);
            let rates = HostRates { products: product_bytes_per_second, disk, link };
            GpuSpeed::predict(&sizes, room_for_experts, budgets.share_cached, rates)
        });
        let with_others = self.with_others(model, &sizes, measured.disk, compute)?;
        let waits_for_disk = tokens_per_second.as_ref().is_some_and(|speed| matches!(speed.limit, Limit::Disk));
        let with_twin =
            disk_rate.filter(|_| waits_for_disk).and_then(|disk| self.with_twin(model, &sizes, &usage, disk, compute));
        Ok(Plan {
            model: sizes,
            measured,
            predicted: Predicted {
                budgets,
                tokens_per_second,
                first_token,
                with_gpu,
                with_others,
                tokens_per_second_with_twin: with_twin,
            },
            command: self.command(model, name, context, choice.placement),
            why_so_placed: choice.why,
        })
    }
}
