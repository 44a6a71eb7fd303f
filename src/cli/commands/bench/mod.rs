//! `expert-arena bench`

mod args;
pub(crate) mod ballast;
mod comparison;
mod plot;
mod race;
mod record;
mod text;
mod trial;
mod verdict;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};

use crate::machine::{Machine, busy_cores};
use crate::{cache_dir, hub, version};
pub(crate) use args::Args;
use ballast::Ballast;
use comparison::{Agreement, Arm, Comparison};
use expert_arena::internal::gguf::Gguf;
use race::Race;
use record::{ModelIdentity, Record};

const MOST_BUSY_CORES: f64 = 0.5;

fn record_path(args: &Args, unix_time: Duration) -> Result<PathBuf> {
    if let Some(path) = &args.record {
        return Ok(path.clone());
    }
    let records = cache_dir::own_folder("records")?;
    Ok(records.join(format!("{}.json", unix_time.as_millis())))
}

/// Before any run is spent. An existing file is never replaced.
fn check_writable(path: &Path) -> Result<()> {
    ensure!(!path.exists(), "{} exists: choose another name, or remove it", path.display());
    let failure = || format!("cannot write {}", path.display());
    fs::File::create_new(path).with_context(failure)?;
    fs::remove_file(path).with_context(failure)
}

fn summary(args: &Args, record: &Record, path: &Path) -> String {
    let mut parts: Vec<String> = record.levels.iter().map(text::of).collect();
    if let Some(level) = record.speculation_stops_paying_at {
        parts.push(format!("Speculation no longer beats plain batching from {level} at once.\n"));
    } else if args.draft.is_some() {
        parts.push("Speculation beats plain batching at every level that was tried.\n".to_owned());
    }
    parts.push(format!("Ratios are against the first arm, with 95% intervals. The record is {}", path.display()));
    parts.join("\n")
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let model = Gguf::read_whole(&hub::file_of(&args.model)?)?;
    model.warn_of_holes();
    let workload = args.workload()?;
    let unix_time = SystemTime::UNIX_EPOCH.elapsed()?;
    let path = record_path(args, unix_time)?;
    check_writable(&path)?;
    if let Some(plot) = &args.plot {
        check_writable(plot)?;
    }
    let server = args.programs.obtain()?;
    let arms = args.arms(&server)?;
    let machine = Machine::describe();
    let busy = busy_cores();
    ensure!(
        args.force || busy < MOST_BUSY_CORES,
        "the machine is busy: {busy:.1} cores are in use. Stop that work, or add --force"
    );

    let ballast = args.free_mib.map(Ballast::leave).transpose()?;
    let mut race = Race { model: &model, workload: &workload, rounds: args.rounds, ballast };
    let mut levels = Vec::new();
    for &level in &args.levels {
        let mut arms = arms.clone();
        race.run(&mut arms, level)?;
        levels.push(Comparison::judge(level, arms, args.metric, args.agreement()));
    }

    let record = Record {
        version: record::VERSION,
        unix_time: unix_time.as_secs(),
        commit: version::commit(),
        build: expert_arena::BUILD_ID,
        model: ModelIdentity::of(&model)?,
        machine,
        busy_cores: busy,
        free_mib: args.free_mib,
        prompts: workload.prompts,
        prompt_tokens: workload.prompt_tokens,
        tokens: workload.tokens,
        turns: workload.turns,
        metric: args.metric,
        outputs_had_to_agree: args.agreement() == Agreement::WithBase,
        verdict: record::worst_verdict(&levels),
        speculation_stops_paying_at: if args.draft.is_some() { record::first_loss(&levels) } else { None },
        levels,
    };
    fs::write(&path, serde_json::to_vec_pretty(&record)?)?;
    if let Some(plot) = &args.plot {
        fs::write(plot, plot::svg(&record.levels, args.metric))?;
    }
    args.output.print(&record, || summary(args, &record, &path))?;
    let all_arms = || record.levels.iter().flat_map(|level| &level.arms);
    if let Some((name, failure)) = all_arms().find_map(|arm| Some((&arm.name, arm.failure.as_ref()?))) {
        bail!("the arm {name:?}: {failure}");
    }
    let has_faults = all_arms().any(Arm::has_faults);
    ensure!(!has_faults, "some runs do not count. If the arms are meant to differ in output, add --inexact");
    Ok(())
}
