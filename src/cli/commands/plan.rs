//! `expert-arena plan`

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use expert_arena::PolicyKind;
use serde::Serialize;

use crate::gguf::Gguf;
use crate::machine::{Disk, Machine};
use crate::planning::sizes::Sizes;
use crate::planning::speed::{self, Speed};
use crate::programs::{self, Programs};
use crate::report::{MIB, Output, command_line, or_unknown, percent, rate, size};

const DEFAULT_CONTEXT: u64 = 8192;
/// The server itself, its compute buffers and its prompt cache, roughly.
const HOST_BYTES: u64 = 160 * MIB;

/// Say whether a model will be usable here, from its header alone: the first 64 MiB of a download are enough
#[derive(clap::Args)]
pub struct Args {
    /// A GGUF file, whole or partial
    model: PathBuf,
    /// The context size, in tokens [default: 8192, or the model's limit]
    #[arg(long, short = 'c', value_name = "N", value_parser = clap::value_parser!(u64).range(1..=1 << 30))]
    context: Option<u64>,
    /// Plan for this much available memory, instead of what there is now
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=1 << 30))]
    free_mib: Option<u64>,
    /// Plan for this arena, instead of choosing one
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=1 << 30))]
    l2_mib: Option<u64>,
    /// Take the miss rate from this trace of the model, instead of guessing it
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    programs: Programs,
    #[command(flatten)]
    output: Output,
}

pub fn default_context(model: &Gguf) -> u64 {
    model
        .number("context_length")
        .filter(|&limit| limit > 0)
        .map_or(DEFAULT_CONTEXT, |limit| limit.min(DEFAULT_CONTEXT))
}

/// The flags to serve a model with, each with its value. The arenas are left to the server, which knows its own needs.
pub fn flags(model: &Gguf, context: u64, has_gpu: bool) -> Vec<Vec<String>> {
    let mut flags = vec![vec!["-c".to_owned(), context.to_string()]];
    let more: &[&str] = match (model.layers().is_empty(), has_gpu) {
        (true, _) => &[],
        (false, false) => &["--expert-cache"],
        (false, true) => &["--expert-cache", "-ngl 99", "-cmoe", "--expert-cache-l1-mib auto"],
    };
    flags.extend(more.iter().map(|flag| flag.split(' ').map(String::from).collect()));
    flags
}

/// How memory is likely to be divided.
#[derive(Serialize)]
pub struct Budgets {
    pub context: u64,
    pub kv_cache_bytes: Option<u64>,
    /// The least memory that the model can run in.
    pub least_memory_bytes: u64,
    pub fits: bool,
    pub l2_bytes: u64,
    pub share_cached: f64,
}

impl Budgets {
    pub fn choose(model: &Gguf, sizes: &Sizes, context: u64, available: u64, l2_bytes: Option<u64>) -> Self {
        let kv_cache_bytes = crate::planning::sizes::kv_cache_bytes(model, context);
        let fixed = (sizes.dense_bytes + HOST_BYTES).saturating_add(kv_cache_bytes.unwrap_or(0));
        let room = expert_arena::comfortable_budget(available.saturating_sub(fixed));
        let l2_bytes = l2_bytes.unwrap_or(room).min(sizes.expert_bytes);
        Self {
            context,
            kv_cache_bytes,
            least_memory_bytes: fixed.saturating_add(sizes.smallest_arena_bytes),
            fits: l2_bytes >= sizes.smallest_arena_bytes && fixed.saturating_add(l2_bytes) <= available,
            l2_bytes,
            share_cached: if sizes.expert_bytes == 0 { 1.0 } else { l2_bytes as f64 / sizes.expert_bytes as f64 },
        }
    }
}

#[derive(Serialize)]
struct Measured {
    available_memory_bytes: u64,
    memory_bytes_per_second: f64,
    multiply_adds_per_second: f64,
    /// For the model's own storage types.
    product_bytes_per_second: f64,
    disk: Option<Disk>,
    gpus: Option<Vec<String>>,
}

#[derive(Serialize)]
struct Predicted {
    #[serde(flatten)]
    budgets: Budgets,
    tokens_per_second: Option<Speed>,
}

#[derive(Serialize)]
struct Plan {
    model: Sizes,
    measured: Measured,
    predicted: Predicted,
    command: Vec<String>,
}

fn miss_rate_in(trace: &Path, share: f64) -> Result<f64> {
    let trace = crate::commands::replay::read(trace)?;
    let all = trace.experts() * trace.layers() as u32;
    // What a full cache misses is only the cold start, which a long run does not repeat.
    let cold = trace.miss_rate(all, PolicyKind::default())? * share;
    Ok((trace.miss_rate(((f64::from(all) * share) as u32).max(trace.top_k()), PolicyKind::default())? - cold).max(0.0))
}

impl Plan {
    fn text(&self) -> String {
        let Self { model, measured, predicted: Predicted { budgets, tokens_per_second }, command } = self;
        let source = if model.extrapolated { "predicted from the shards that are here" } else { "from its header" };
        let mut lines = vec![
            format!(
                "Model ({source}): {}, {} experts in {} layers",
                model.architecture, model.experts, model.moe_layers
            ),
            format!(
                "  dense          {}, and {} of lookup tables left on disk",
                size(model.dense_bytes),
                size(model.table_bytes)
            ),
            format!("  experts        {}", size(model.expert_bytes)),
            format!(
                "  read per token {} dense, and {} of experts",
                size(model.dense_bytes_per_token),
                size(model.expert_bytes_per_token)
            ),
            "Machine (measured)".to_owned(),
            format!(
                "  memory         {} available, at {}",
                size(measured.available_memory_bytes),
                rate(measured.memory_bytes_per_second)
            ),
            format!("  products       {} of this model's weights", rate(measured.product_bytes_per_second)),
            format!("  disk           {}", or_unknown(measured.disk, |disk| rate(disk.bytes_per_second))),
            format!("Plan (predicted), for a context of {} tokens", budgets.context),
            format!("  KV cache       at most {}", or_unknown(budgets.kv_cache_bytes, size)),
        ];
        if !budgets.fits {
            let needs = size(budgets.least_memory_bytes + budgets.l2_bytes.saturating_sub(model.smallest_arena_bytes));
            lines.push(format!("  It will not fit: it needs about {needs}. Free memory, lower --context, or take a smaller quantisation."));
            return lines.join("\n");
        }
        lines.push(format!(
            "  RAM arena      {}, which holds {} of the experts",
            size(budgets.l2_bytes),
            percent(budgets.share_cached)
        ));
        let speed = |speed: &Speed| {
            format!("{:.1} to {:.1} tokens/s, likely {:.1}, on the CPU", speed.low, speed.high, speed.likely)
        };
        lines.push(format!("  decode         {}", or_unknown(tokens_per_second.as_ref(), speed)));
        lines.push(format!(
            "  limit          {}",
            or_unknown(tokens_per_second.as_ref(), |speed| match speed.limit {
                "disk" => format!(
                    "the disk, as {} of routes miss: more RAM, a faster disk or --expert-cache-ssd would help",
                    percent(speed.miss_rate)
                ),
                _ => "memory bandwidth and the CPU: only a smaller quantisation or a GPU would help much".to_owned(),
            })
        ));
        lines.extend(
            measured
                .gpus
                .iter()
                .flatten()
                .map(|gpu| format!("  with a GPU     unknown, so measure it with `bench`: {gpu}")),
        );
        lines.push(format!("Command\n  {}", command_line(command)));
        lines.join("\n")
    }
}

pub fn run(args: &Args) -> Result<()> {
    let (model, machine) = (Gguf::read_headers(&args.model)?, Machine::describe());
    let (sizes, server) = (Sizes::of(&model)?, args.programs.find()?);
    let (context, l2_bytes) =
        (args.context.unwrap_or_else(|| default_context(&model)), args.l2_mib.map(|mib| mib * MIB));
    let least = sizes.smallest_arena_bytes;
    ensure!(
        l2_bytes.is_none_or(|bytes| bytes >= least),
        "--l2-mib is too small: this model needs at least {}",
        least.div_ceil(MIB)
    );
    let available_memory_bytes = args.free_mib.map_or(machine.available_memory_bytes, |mib| mib * MIB);
    let budgets = Budgets::choose(&model, &sizes, context, available_memory_bytes, l2_bytes);
    let miss_rate = args.trace.as_deref().map(|trace| miss_rate_in(trace, budgets.share_cached)).transpose()?;

    eprintln!("Measuring the disk, the memory and the kernels");
    let disk = Disk::measure(&args.model, model.check_whole().is_ok(), sizes.read_bytes);
    let disk = disk.inspect_err(|error| eprintln!("warning: the disk was not measured: {error:#}")).ok();
    let (memory, gpus) =
        (machine.measure_memory(), server.as_deref().and_then(|server| programs::devices(server).ok()));
    let arithmetic = machine.measure_arithmetic();
    let products = speed::product_rate(&machine, &sizes, memory, arithmetic);
    let compute = speed::compute_time(&machine, &sizes, products, arithmetic);
    let disk_rate = disk.map(|disk| disk.bytes_per_second).or((budgets.share_cached == 1.0).then_some(f64::INFINITY));
    let speed = disk_rate
        .filter(|_| budgets.fits)
        .map(|disk| Speed::predict(&sizes, budgets.share_cached, miss_rate, compute, disk));

    let program = server.map_or("llama-server".to_owned(), |server| server.display().to_string());
    let mut command = vec![program, "-m".to_owned(), model.paths[0].display().to_string()];
    command.extend(flags(&model, context, gpus.as_ref().is_some_and(|gpus| !gpus.is_empty())).concat());
    command.extend(args.l2_mib.into_iter().flat_map(|mib| ["--expert-cache-l2-mib".to_owned(), mib.to_string()]));
    let measured = Measured {
        available_memory_bytes,
        memory_bytes_per_second: memory,
        multiply_adds_per_second: arithmetic,
        product_bytes_per_second: products,
        disk,
        gpus,
    };
    let plan = Plan { model: sizes, measured, predicted: Predicted { budgets, tokens_per_second: speed }, command };
    args.output.print(&plan, || plan.text())
}
