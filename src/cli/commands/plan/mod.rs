//! `expert-arena plan`

mod args;
mod comparison;
mod planner;
mod report;

use std::path::Path;

use anyhow::{Result, ensure};
use expert_arena::internal::gguf::Gguf;

use crate::hub::{self, Name};
pub(crate) use args::Args;
use comparison::Comparison;
use planner::Planner;
use report::Plan;

fn show(args: &Args, plan: &Plan) -> Result<()> {
    args.output.print(plan, || plan.text())?;
    ensure!(plan.can_run(), "the model does not fit the memory");
    Ok(())
}

fn plan_file(args: &Args, mut planner: Planner, path: &Path) -> Result<()> {
    let model = Gguf::read_headers(path)?;
    model.warn_of_holes();
    show(args, &planner.plan(&model, None)?)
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
        return show(args, &planner.plan(&previews.all.remove(0).model?, Some(name))?);
    }
    let comparison = Comparison::of(&previews.all, &mut planner);
    args.output.print(&comparison, || comparison.text(name))?;
    ensure!(comparison.has_one_that_runs(), "no quantisation can run here");
    Ok(())
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let planner = Planner::new(args)?;
    match Name::in_argument(&args.model) {
        Some(name) => plan_name(args, planner, &name),
        None => plan_file(args, planner, &args.model),
    }
}
