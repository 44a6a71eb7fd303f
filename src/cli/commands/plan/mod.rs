//! `expert-arena plan`

mod comparison;
mod planner;
mod report;

use std::path::{Path, PathBuf};

use anyhow::Result;
use expert_arena::gguf::Gguf;
use expert_arena::typed::Size;

use crate::hub::{self, Name};
use crate::programs::Programs;
use crate::report::Output;
use crate::typed;
use comparison::Comparison;
use planner::Planner;

/// Say whether a model will be usable here, from its header alone, before you download it
#[derive(clap::Args)]
pub(crate) struct Args {
    /// A GGUF file, whole or partial; OWNER/NAME:QUANT on Hugging Face; or OWNER/NAME, to compare its quantisations
    model: PathBuf,
    /// The context size, in tokens [default: chosen from the model and the memory, as `serve` does]
    #[arg(long, short = 'c', value_name = "N", value_parser = clap::value_parser!(u64).range(1..=1 << 30))]
    context: Option<u64>,
    /// Predict the first token after a prompt this long [default: 4096, or the context size]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=1 << 30))]
    prompt_tokens: Option<u64>,
    /// Plan for this much available memory, such as 16G, instead of what there is now
    #[arg(long, value_name = "SIZE", value_parser = typed::size)]
    free_mib: Option<Size>,
    /// Plan for this arena, such as 8G, instead of choosing one
    #[arg(long, value_name = "SIZE", value_parser = typed::size)]
    l2_mib: Option<Size>,
    /// Take the miss rate from this trace of the model, instead of guessing it
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    programs: Programs,
    #[command(flatten)]
    output: Output,
    /// Flags for llama-server. The plan allows for -c, -np, -ctk, -ctv, -ngl, --cache-ram and --expert-cache-l2-mib
    #[arg(last = true, value_name = "FLAGS")]
    flags: Vec<String>,
}

fn plan_file(args: &Args, mut planner: Planner, path: &Path) -> Result<()> {
    let model = Gguf::read_headers(path)?;
    model.warn_of_holes();
    let plan = planner.plan(&model, None)?;
    args.output.print(&plan, || plan.text())
}

fn plan_name(args: &Args, mut planner: Planner, name: &Name) -> Result<()> {
    let downloaded = hub::find(name)?;
    if let (Some(path), Some(_)) = (&downloaded, &name.quantisation) {
        return plan_file(args, planner, path);
    }
    let mut previews = match (hub::preview(name), downloaded) {
        (Err(error), Some(path)) => {
            eprintln!("Planning for the copy that is here, as there is nothing to compare it with: {error:#}");
            return plan_file(args, planner, &path);
        }
        (previews, _) => previews?,
    };
    if name.quantisation.is_some() {
        let plan = planner.plan(&previews.all.remove(0).model?, Some(name))?;
        return args.output.print(&plan, || plan.text());
    }
    let comparison = Comparison::of(&previews.all, &mut planner);
    args.output.print(&comparison, || comparison.text(name))
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let planner = Planner::new(args)?;
    match Name::in_argument(&args.model) {
        Some(name) => plan_name(args, planner, &name),
        None => plan_file(args, planner, &args.model),
    }
}
