//! `expert-arena plan`

mod report;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use expert_arena::PolicyKind;
use expert_arena::sizing::Budget;

use crate::machine::{Disk, Machine, rates};
use crate::planning::budgets::Budgets;
use crate::planning::first_token::{BATCH_TOKENS, FirstToken, PromptRates};
use crate::planning::flags;
use crate::planning::flags::Gpu;
use crate::planning::sizes::Sizes;
use crate::planning::speed::{self, Speed};
use crate::programs::{self, Programs};
use crate::report::{MIB, Output};
use expert_arena::gguf::Gguf;
use report::{Measured, Plan, Predicted};

const USUAL_PROMPT_TOKENS: u64 = 4096;

/// Say whether a model will be usable here, from its header alone: the first 64 MiB of a download are enough
#[derive(clap::Args)]
pub(crate) struct Args {
    /// A GGUF file, whole or partial
    model: PathBuf,
    /// The context size, in tokens [default: 8192, or the model's limit]
    #[arg(long, short = 'c', value_name = "N", value_parser = clap::value_parser!(u64).range(1..=1 << 30))]
    context: Option<u64>,
    /// Predict the first token after a prompt this long [default: 4096, or the context size]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=1 << 30))]
    prompt_tokens: Option<u64>,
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

fn measure_disk(path: &Path, model: &Gguf, sizes: &Sizes) -> Option<Disk> {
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

fn context_and_prompt(args: &Args, model: &Gguf) -> Result<(u64, u64)> {
    let usual_context = flags::default_context(model).max(args.prompt_tokens.unwrap_or(0));
    let context = args.context.unwrap_or(usual_context);
    let prompt_tokens = args.prompt_tokens.unwrap_or(USUAL_PROMPT_TOKENS.min(context));
    ensure!(prompt_tokens <= context, "a prompt of {prompt_tokens} tokens does not fit a context of {context}");
    Ok((context, prompt_tokens))
}

fn command(args: &Args, server: Option<&Path>, model: &Gguf, context: u64, gpu: Gpu) -> Vec<String> {
    let program = server.unwrap_or(Path::new("llama-server"));
    let mut words = vec![program.display().to_string(), "-m".to_owned(), model.paths[0].display().to_string()];
    words.extend(flags::words(&flags::for_model(model, context, gpu)));
    if let Some(mib) = args.l2_mib {
        words.extend(["--expert-cache-l2-mib".to_owned(), mib.to_string()]);
    }
    words
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let model = Gguf::read_headers(&args.model)?;
    model.warn_of_holes();
    let sizes = Sizes::of(&model)?;
    let server = args.programs.find()?;
    let machine = Machine::describe();
    let (context, prompt_tokens) = context_and_prompt(args, &model)?;
    if let Some(mib) = args.l2_mib {
        let least_mib = sizes.arena.smallest.div_ceil(MIB);
        ensure!(mib >= least_mib, "--l2-mib is too small: this model needs at least {least_mib}");
    }
    let available_memory_bytes = args.free_mib.map_or(machine.available_memory_bytes, |mib| mib * MIB);
    let budget = args.l2_mib.map_or(Budget::Automatic, |mib| Budget::Fixed(mib * MIB));
    let budgets = Budgets::choose(&model, &sizes, context, available_memory_bytes, budget);
    let miss_rate = args.trace.as_deref().map(|trace| miss_rate_in(trace, budgets.share_cached)).transpose()?;

    eprintln!("Measuring the disk, the memory and the kernels");
    let disk = measure_disk(&args.model, &model, &sizes);
    let memory = rates::memory(&machine);
    let arithmetic = rates::arithmetic(&machine);
    let measured = Measured {
        available_memory_bytes,
        memory_bytes_per_second: memory,
        multiply_adds_per_second: arithmetic,
        product_bytes_per_second: speed::product_rate(&machine, &sizes, memory, arithmetic, 1),
        prompt_product_bytes_per_second: speed::product_rate(&machine, &sizes, memory, arithmetic, BATCH_TOKENS),
        disk,
        gpus: server.as_deref().and_then(|server| programs::devices(server).ok()),
    };

    let disk_rate = disk_rate(&budgets, &measured);
    let compute = speed::compute_time(&machine, &sizes, measured.product_bytes_per_second, arithmetic);
    let tokens_per_second =
        disk_rate.map(|disk| Speed::predict(&sizes, budgets.share_cached, miss_rate, compute, disk));
    let first_token = disk_rate.map(|disk| {
        let rates = PromptRates { products: measured.prompt_product_bytes_per_second, disk };
        FirstToken::predict(&model.header, &sizes, &budgets, prompt_tokens, rates)
    });
    let gpu = server.as_ref().zip(measured.gpus.as_ref()).map_or(Gpu::None, |(server, gpus)| Gpu::of(server, gpus));
    let command = command(args, server.as_deref(), &model, context, gpu);
    let plan =
        Plan { model: sizes, measured, predicted: Predicted { budgets, tokens_per_second, first_token }, command, gpu };
    args.output.print(&plan, || plan.text())
}
