//! `expert-arena replay`

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use expert_arena::{PolicyKind, Trace};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::report::{MIB, Output, Progress, percent, table};

const MAX_LINE_BYTES: u64 = MIB;
/// The curve's points, in thirty-seconds of all experts.
const CURVE: [u32; 10] = [1, 2, 4, 6, 8, 12, 16, 20, 24, 32];
const BAR_WIDTH: f64 = 40.0;

/// Run a recorded trace through the cache, beside the optimum, to see what a policy or more memory would buy
#[derive(clap::Args)]
pub struct Args {
    /// From --expert-cache-trace: a line of {"layers": [[expert, ...], ...]} for each token
    trace: PathBuf,
    /// How many experts the cache holds [default: draw the curve over all sizes]
    #[arg(long, value_name = "N")]
    slots: Option<u32>,
    /// reuse, lru, lfu, slfu or wtinylfu; `all`, or a list with commas, compares them
    #[arg(long, value_name = "P", value_delimiter = ',', default_value = "reuse")]
    policy: Vec<String>,
    #[command(flatten)]
    output: Output,
}

#[derive(Deserialize)]
struct Line {
    layers: Vec<Vec<u32>>,
    version: Option<u32>,
}

fn add_line(trace: &mut Trace, bytes: &[u8]) -> Result<()> {
    ensure!(bytes.len() as u64 <= MAX_LINE_BYTES, "it is longer than {MAX_LINE_BYTES} bytes");
    let text = str::from_utf8(bytes)
        .map_err(|_| anyhow!("it is not UTF-8; save the file as UTF-8"))?
        .trim_start_matches('\u{feff}')
        .trim();
    if text.is_empty() {
        return Ok(());
    }
    let line: Line = serde_json::from_str(text).map_err(|error| {
        let cause = error.to_string().replace(" at line 1 column", " at column");
        anyhow!("{cause}; expected {{\"layers\": [[expert, ...], ...]}}")
    })?;
    ensure!(line.version.unwrap_or(1) == 1, "it is of a newer version than this program reads");
    Ok(trace.push(&line.layers)?)
}

pub fn read(path: &Path) -> Result<Trace> {
    let mut file = BufReader::new(File::open(path).with_context(|| format!("cannot open {}", path.display()))?);
    let mut trace = Trace::default();
    for number in 1_u64.. {
        let mut bytes = Vec::new();
        if (&mut file)
            .take(MAX_LINE_BYTES + 1)
            .read_until(b'\n', &mut bytes)
            .with_context(|| format!("cannot read {}", path.display()))?
            == 0
        {
            break;
        }
        add_line(&mut trace, &bytes).with_context(|| format!("{}, line {number}", path.display()))?;
    }
    ensure!(trace.tokens() > 0, "{} has no tokens: record some with --expert-cache-trace", path.display());
    Ok(trace)
}

#[derive(Serialize)]
struct Point {
    slots: u32,
    share: f64,
    policy: PolicyKind,
    miss_rate: f64,
    belady_miss_rate: f64,
}

fn draw(trace: &Trace, points: &[Point]) -> String {
    let row = |point: &Point| {
        let [best, all] = [point.belady_miss_rate, point.miss_rate].map(|rate| (rate * BAR_WIDTH).round() as usize);
        let bar = "#".repeat(best) + &"+".repeat(all.saturating_sub(best));
        [
            point.slots.to_string(),
            percent(point.share),
            point.policy.to_string(),
            percent(point.miss_rate),
            percent(point.belady_miss_rate),
            bar,
        ]
    };
    let heading =
        ["Slots", "Cached", "Policy", "Misses", "Belady", "# unavoidable, + the policy's own"].map(String::from);
    let (tokens, layers, experts) = (trace.tokens(), trace.layers(), trace.experts());
    let rows: Vec<_> = [heading].into_iter().chain(points.iter().map(row)).collect();
    format!("{tokens} tokens, {layers} layers of {experts} experts, from a cold cache\n\n{}", table(&rows))
}

pub fn run(args: &Args) -> Result<()> {
    let policies = match args.policy == ["all"] {
        true => PolicyKind::ALL.to_vec(),
        false => args.policy.iter().map(|name| name.parse()).collect::<Result<_, _>>().context("--policy")?,
    };
    let trace = read(&args.trace)?;
    let all = trace.experts() * trace.layers() as u32;
    let mut sizes =
        args.slots.map_or_else(|| CURVE.map(|part| (all * part / 32).max(trace.top_k())).to_vec(), |slots| vec![slots]);
    sizes.dedup();
    let (mut points, mut progress) = (Vec::new(), Progress::new("Replaying", (sizes.len() * policies.len()) as u64));
    for slots in sizes {
        let (share, belady_miss_rate) = ((f64::from(slots) / f64::from(all)).min(1.0), trace.belady_miss_rate(slots)?);
        for &policy in &policies {
            points.push(Point { slots, share, policy, miss_rate: trace.miss_rate(slots, policy)?, belady_miss_rate });
            progress.advance(1);
        }
    }
    drop(progress);
    let mut report = if let [point] = &points[..] { json!(point) } else { json!({"results": points}) };
    report["trace"] = json!({"tokens": trace.tokens(), "layers": trace.layers(), "experts": trace.experts()});
    args.output.print(&report, || draw(&trace, &points))
}
