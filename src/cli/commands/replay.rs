//! `expert-arena replay`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use expert_arena::PolicyKind;
use expert_arena::internal::Trace;
use expert_arena::internal::gguf::Gguf;
use expert_arena::internal::typed::Size;
use serde::Serialize;
use serde_json::json;

use crate::progress::Progress;
use crate::report::{MIB, Output, percent, table};
use crate::{hub, typed};

/// The curve's points, in thirty-seconds of all experts.
const CURVE: [u32; 10] = [1, 2, 4, 6, 8, 12, 16, 20, 24, 32];
const BAR_WIDTH: f64 = 40.0;

/// Run a recorded trace through the cache, beside the optimum, to see what a policy or more memory would buy
#[derive(clap::Args)]
pub(crate) struct Args {
    /// From --expert-cache-trace: a line of {"layers": [[expert, ...], ...]} for each token
    trace: PathBuf,
    /// How many experts the cache holds [default: draw the curve over all sizes]
    #[arg(long, value_name = "N")]
    slots: Option<u32>,
    /// The model that was traced, as a file or a name, so that sizes are in MiB too
    #[arg(long, short = 'm', value_name = "MODEL")]
    model: Option<PathBuf>,
    /// The arena's size, such as 8G, in place of --slots
    #[arg(long, value_name = "SIZE", value_parser = typed::size, requires = "model", conflicts_with = "slots")]
    l2_mib: Option<Size>,
    /// reuse, lru, lfu, slfu or wtinylfu; `all`, or a list with commas, compares them
    #[arg(long, value_name = "P", value_delimiter = ',', default_value = "reuse")]
    policy: Vec<String>,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Point {
    slots: u32,
    /// Known if the model is.
    l2_bytes: Option<u64>,
    share: f64,
    policy: PolicyKind,
    miss_rate: f64,
    belady_miss_rate: f64,
}

fn row(point: &Point) -> [String; 6] {
    let bar_length = |miss_rate: f64| (miss_rate * BAR_WIDTH).round() as usize;
    let unavoidable = bar_length(point.belady_miss_rate);
    let avoidable = bar_length(point.miss_rate).saturating_sub(unavoidable);
    let in_mib = point.l2_bytes.map(|bytes| format!(" ({} MiB)", bytes.div_ceil(MIB)));
    [
        format!("{}{}", point.slots, in_mib.unwrap_or_default()),
        percent(point.share),
        point.policy.to_string(),
        percent(point.miss_rate),
        percent(point.belady_miss_rate),
        "#".repeat(unavoidable) + &"+".repeat(avoidable),
    ]
}

fn text(trace: &Trace, points: &[Point]) -> String {
    let heading = ["Slots", "Cached", "Policy", "Misses", "Belady", "# unavoidable, + the policy's own"];
    format!(
        "{} tokens, {} layers of {} experts, from a cold cache\n\n{}",
        trace.tokens(),
        trace.layers(),
        trace.experts(),
        table(heading, points.iter().map(row))
    )
}

fn policies(names: &[String]) -> Result<Vec<PolicyKind>> {
    if matches!(names, [name] if name.eq_ignore_ascii_case("all")) {
        return Ok(PolicyKind::ALL.to_vec());
    }
    names.iter().map(|name| name.parse().context("--policy")).collect()
}

/// What one expert takes in the arena, on average.
fn slot_bytes(model: &Path, trace: &Trace) -> Result<u64> {
    let model = Gguf::read_headers(&hub::file_of(model)?)?;
    let fits =
        model.layers.len() == trace.layers() && model.layers.iter().all(|layer| layer.experts >= trace.experts());
    let (layers, experts) = (trace.layers(), trace.experts());
    ensure!(fits, "the trace is of another model: it has {layers} layers of at least {experts} experts");
    let all_experts: u64 = model.layers.iter().map(|layer| u64::from(layer.experts)).sum();
    Ok(model.arena.full.div_ceil(all_experts))
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let policies = policies(&args.policy)?;
    let trace = crate::trace::read(&args.trace)?;
    let all_experts = trace.experts() * trace.layers() as u32;
    let slot_bytes = args.model.as_deref().map(|model| slot_bytes(model, &trace)).transpose()?;
    let arena_bytes = args.l2_mib.and_then(Size::of_ram);
    let arena_slots = arena_bytes.zip(slot_bytes).map(|(arena, slot)| (arena / slot).min(all_experts.into()) as u32);
    let mut sizes = match args.slots.or(arena_slots) {
        Some(slots) => vec![slots],
        None => CURVE.map(|part| (all_experts * part / 32).max(trace.top_k())).to_vec(),
    };
    sizes.dedup();

    let mut points = Vec::new();
    let mut progress = Progress::new("Replaying", (sizes.len() * policies.len()) as u64);
    for slots in sizes {
        let share = (f64::from(slots) / f64::from(all_experts)).min(1.0);
        let l2_bytes = slot_bytes.map(|bytes| bytes * u64::from(slots));
        let belady_miss_rate = trace.belady_miss_rate(slots)?;
        for &policy in &policies {
            let miss_rate = trace.miss_rate(slots, policy)?;
            points.push(Point { slots, l2_bytes, share, policy, miss_rate, belady_miss_rate });
            progress.advance(1);
        }
    }
    drop(progress);

    let mut report = match &points[..] {
        [point] => json!(point),
        points => json!({"results": points}),
    };
    report["trace"] = json!({"tokens": trace.tokens(), "layers": trace.layers(), "experts": trace.experts()});
    args.output.print(&report, || text(&trace, &points))
}
