//! `expert-arena doctor`

mod checks;
mod report;

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::hub;
use crate::machine::{Disk, Machine, lockable_memory, rates};
use crate::process::ask;
use crate::programs::Programs;
use crate::report::{MIB, Output};
use crate::team::Addresses;
use crate::version;
use report::Report;

/// Check this machine and the host build, and say how to mend what is wrong
#[derive(clap::Args)]
pub(crate) struct Args {
    /// A GGUF file or a Hugging Face name, to check it and the disk that it is on [default: measure the cache directory's disk]
    model: Option<PathBuf>,
    /// Also check L1 on the GPU, and race it against stock's placement. `plan` and `serve` then take the winner
    #[arg(long, requires = "model")]
    gpu: bool,
    /// Also check these machines' workers and, with a model, say whether they would help
    #[arg(long, value_name = "HOST:PORT,...")]
    rpc: Option<Addresses>,
    /// Exit with 1 if there is a problem
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    programs: Programs,
    #[command(flatten)]
    output: Output,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let model = args.model.as_deref().map(hub::file_of).transpose()?;
    let machine = Machine::describe();
    let server = args.programs.find()?.or_else(|| which::which("llama-server").ok());
    let gpus = ask("nvidia-smi", &["--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]);
    eprintln!("Measuring memory and disk bandwidth");
    let mut report = Report {
        command: version::of_library(),
        memory_bytes_per_second: rates::memory(&machine),
        machine,
        lockable_memory: lockable_memory(),
        disk: None,
        nvidia_gpus: gpus.ok().map(|text| text.lines().map(String::from).collect()),
        host: None,
        model: None,
        gpu_check: None,
        answering: Vec::new(),
        split: None,
        problems: Vec::new(),
    };
    checks::machine(&mut report);
    checks::host(&mut report, server.as_deref());
    let cache = checks::cache_directory(&mut report);
    if let Some(model) = &model {
        checks::model(&mut report, model)?;
        if args.gpu {
            checks::l1(&mut report, &args.programs.obtain()?, model)?;
        }
    } else if let Some(cache) = cache {
        checks::disk(&mut report, Disk::measure_beside(&cache.join("scratch"), MIB));
    }
    if let (Some(server), Some(others)) = (&server, &args.rpc) {
        checks::other_machines(&mut report, server, others, model.as_deref());
    }
    args.output.print(&report, || report.text())?;
    ensure!(!args.strict || report.problems.is_empty(), "problems found: {}", report.problems.len());
    Ok(())
}
