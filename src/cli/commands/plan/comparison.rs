//! Plans for all of a repository's quantisations, side by side.

use anyhow::anyhow;
use serde::Serialize;

use super::planner::Planner;
use super::report::{Plan, machine_lines};
use crate::hub::{Name, Preview};
use crate::report::{or_unknown, percent, size, table};

#[derive(Serialize)]
struct Quantisation {
    name: String,
    download_bytes: u64,
    plan: Option<Plan>,
    /// Why there is no plan.
    error: Option<String>,
}

#[derive(Serialize)]
pub(super) struct Comparison {
    quantisations: Vec<Quantisation>,
}

/// Context, arena, share cached, decode and first token.
fn figures(plan: &Plan) -> [String; 5] {
    let predicted = &plan.predicted;
    let budgets = &predicted.budgets;
    let mut cells = <[String; 5]>::default();
    cells[0] = budgets.context.to_string();
    if !budgets.fits {
        cells[1] = format!("will not fit: needs {}", size(budgets.needed_bytes));
        return cells;
    }
    cells[1] = size(budgets.l2_bytes);
    cells[2] = percent(budgets.share_cached);
    cells[3] = or_unknown(predicted.tokens_per_second.as_ref(), |speed| format!("{:.1} tokens/s", speed.likely));
    cells[4] = or_unknown(predicted.first_token.as_ref(), |first| format!("{:.0} s", first.likely_seconds));
    cells
}

fn row(quantisation: &Quantisation) -> [String; 7] {
    let tag = quantisation.name.rsplit(':').next().unwrap_or_default().to_owned();
    let [context, arena, cached, decode, first] = quantisation.plan.as_ref().map(figures).unwrap_or_default();
    [tag, size(quantisation.download_bytes), context, arena, cached, decode, first]
}

impl Comparison {
    pub(super) fn of(previews: &[Preview], planner: &mut Planner) -> Self {
        let mut quantisations = Vec::new();
        for Preview { name, download_bytes, model } in previews {
            let plan = match model {
                Ok(model) => planner.plan(model, Some(name)),
                Err(error) => Err(anyhow!("{error:#}")),
            };
            let error = plan.as_ref().err().map(|error| format!("{error:#}"));
            let download_bytes = *download_bytes;
            quantisations.push(Quantisation { name: name.to_string(), download_bytes, plan: plan.ok(), error });
        }
        Self { quantisations }
    }

    pub(super) fn has_one_that_runs(&self) -> bool {
        self.quantisations.iter().any(|quantisation| quantisation.plan.as_ref().is_some_and(Plan::can_run))
    }

    pub(super) fn text(&self, name: &Name) -> String {
        let first_plan = self.quantisations.iter().find_map(|quantisation| quantisation.plan.as_ref());
        let mut lines = first_plan.map(|plan| machine_lines(&plan.measured)).unwrap_or_default();
        lines.push(format!("Plans (predicted) for {name}, on the CPU\n"));
        let heading = ["Quantisation", "Download", "Context", "RAM arena", "Cached", "Likely decode", "First token"];
        lines.push(table(heading, self.quantisations.iter().map(row)));
        for Quantisation { name, error, .. } in &self.quantisations {
            lines.extend(error.as_ref().map(|error| format!("No plan for {name}: {error}")));
        }
        lines.push(format!("For one in full: expert-arena plan {name}:QUANTISATION"));
        lines.join("\n")
    }
}
