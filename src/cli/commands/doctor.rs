//! `expert-arena doctor`

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;

use crate::commands::plan::{Budgets, default_context};
use crate::gguf::Gguf;
use crate::machine::{Disk, Machine};
use crate::planning::sizes::Sizes;
use crate::programs::{self, Programs, ask};
use crate::report::{MIB, Output, or_unknown, rate, size};

/// Below this, misses cost more than an SSD tier would.
const SLOW_DISK_BYTES_PER_SECOND: f64 = 400e6;

/// Check this machine and the host build, and say how to mend what is wrong
#[derive(clap::Args)]
pub struct Args {
    /// A GGUF file, to check it and the disk that it is on [default: measure the cache directory's disk]
    model: Option<PathBuf>,
    #[command(flatten)]
    programs: Programs,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Problem {
    problem: String,
    remedy: &'static str,
}

#[derive(Serialize)]
struct Host {
    server: String,
    /// The sources that it was built from, and the ABI that it was built against and has found.
    build: Option<String>,
    matches_this_command: bool,
    devices: Option<Vec<String>>,
}

#[derive(Serialize)]
struct Report {
    command: String,
    machine: Machine,
    memory_bytes_per_second: f64,
    /// How much memory the process may lock, where the OS says.
    lockable_memory: Option<String>,
    disk: Option<Disk>,
    /// Each NVIDIA GPU's name, memory and driver. Other makers' show among the host's devices.
    nvidia_gpus: Option<Vec<String>>,
    host: Option<Host>,
    model: Option<Sizes>,
    problems: Vec<Problem>,
}

fn lockable_memory() -> Option<String> {
    let limits = std::fs::read_to_string("/proc/self/limits").ok()?;
    let limit = limits.lines().find_map(|line| line.strip_prefix("Max locked memory"))?.split_whitespace().next()?;
    Some(limit.parse().map_or(limit.to_owned(), size))
}

impl Report {
    fn note(&mut self, is_wrong: bool, problem: impl Into<String>, remedy: &'static str) {
        self.problems.extend(is_wrong.then(|| Problem { problem: problem.into(), remedy }));
    }

    fn check_machine(&mut self) {
        let is_old = cfg!(target_arch = "x86_64") && !self.machine.cpu_features.contains(&"avx2");
        self.note(
            is_old,
            "the CPU lacks AVX2, so the faster kernels cannot run",
            "in a virtual machine, pass the host's CPU type through",
        );
        let swaps = sysinfo::System::new_with_specifics(
            sysinfo::RefreshKind::nothing().with_memory(sysinfo::MemoryRefreshKind::everything()),
        )
        .total_swap()
            > 0;
        let is_limited = self.lockable_memory.as_deref().is_some_and(|limit| limit != "unlimited");
        self.note(
            swaps && is_limited,
            "the arena may not be lockable, and could be swapped out",
            "raise `ulimit -l`, or turn swap off",
        );
        let is_capped = self
            .machine
            .memory_limit_headroom_bytes
            .is_some_and(|headroom| headroom < self.machine.total_memory_bytes / 4);
        self.note(
            is_capped,
            "a memory limit leaves less than a quarter of the RAM",
            "raise the container's or the job's limit",
        );
    }

    fn check_disk(&mut self, file: &Path, is_whole: bool, read_bytes: u64) {
        match Disk::measure(file, is_whole, read_bytes) {
            Ok(disk) => {
                self.disk = Some(disk);
                self.note(
                    !disk.direct,
                    "this file system refuses direct reads, or returns wrong bytes for them",
                    "move the model to a local disk",
                );
                let is_slow = disk.bytes_per_second < SLOW_DISK_BYTES_PER_SECOND;
                self.note(
                    is_slow,
                    "the disk is slow",
                    "move the model to an NVMe disk, or give a folder on one to --expert-cache-ssd",
                );
            }
            Err(error) => self.note(
                true,
                format!("the disk was not measured: {error:#}"),
                "give a whole model, or one in a folder that can be written to",
            ),
        }
    }

    fn check_host(&mut self, server: Option<PathBuf>) {
        let Some(server) = server else {
            return self.note(true, "there is no llama-server", "run `expert-arena setup`");
        };
        let asked = ask(&server, &["--expert-cache-version"]);
        let problem = asked
            .as_ref()
            .err()
            .map(|error| format!("llama-server does not run, lacks the cache, or needs a newer library: {error:#}"));
        self.note(problem.is_some(), problem.unwrap_or_default(), "run `expert-arena setup`");
        let (build, devices) =
            (asked.ok().and_then(|text| text.lines().next().map(String::from)), programs::devices(&server).ok());
        let matches_this_command = build.as_ref().is_some_and(|build| build.starts_with(expert_arena::BUILD_ID));
        self.note(
            build.is_some() && !matches_this_command,
            "llama-server is from another version than this command",
            "run `expert-arena setup`",
        );
        let is_unused = self.nvidia_gpus.as_ref().is_some_and(|gpus| !gpus.is_empty())
            && devices.as_ref().is_some_and(Vec::is_empty);
        self.note(
            is_unused,
            "there is an NVIDIA GPU, and llama-server cannot use it",
            "run `expert-arena setup -D GGML_CUDA=ON`, or take a CUDA archive",
        );
        self.host = Some(Host { server: server.display().to_string(), build, matches_this_command, devices });
    }

    fn check_model(&mut self, path: &Path) -> Result<()> {
        let model = Gguf::read_headers(path)?;
        let (sizes, damage) = (Sizes::of(&model)?, model.check_whole().err().map(|error| format!("{error:#}")));
        self.check_disk(path, damage.is_none(), sizes.read_bytes);
        self.note(damage.is_some(), damage.unwrap_or_default(), "download the rest of the model");
        self.note(
            sizes.experts == 0,
            "the model is dense, so the cache has nothing to do",
            "run it without --expert-cache",
        );
        let budgets =
            Budgets::choose(&model, &sizes, default_context(&model), self.machine.available_memory_bytes, None);
        let needs = format!("the model is predicted to need at least {} of memory", size(budgets.least_memory_bytes));
        self.note(!budgets.fits, needs, "close other programs, lower the context size, or take a smaller quantisation");
        self.model = Some(sizes);
        Ok(())
    }

    fn text(&self) -> String {
        let Machine {
            cpu,
            cores,
            cpu_features,
            total_memory_bytes,
            available_memory_bytes,
            memory_limit_headroom_bytes,
            ..
        } = &self.machine;
        let listed = |items: &Vec<String>| if items.is_empty() { "none".to_owned() } else { items.join("; ") };
        let limit =
            memory_limit_headroom_bytes.map_or("none found".to_owned(), |headroom| format!("{} left", size(headroom)));
        let disk = |disk: Disk| {
            format!(
                "{} measured, with {} reads",
                rate(disk.bytes_per_second),
                if disk.direct { "direct" } else { "buffered" }
            )
        };
        let mut lines = vec![
            format!("Command  expert-arena {}", self.command),
            format!("CPU      {}, {cores} cores: {}", or_unknown(cpu.clone(), |name| name), cpu_features.join(" ")),
            format!(
                "Memory   {} available of {}, {} measured",
                size(*available_memory_bytes),
                size(*total_memory_bytes),
                rate(self.memory_bytes_per_second)
            ),
            format!(
                "Limits   on memory: {limit}; on locking it: {}",
                or_unknown(self.lockable_memory.clone(), |limit| limit)
            ),
            format!("Disk     {}", or_unknown(self.disk, disk)),
            format!("NVIDIA   {}", self.nvidia_gpus.as_ref().map_or("no driver answers".to_owned(), listed)),
        ];
        if let Some(Host { server, build, devices, .. }) = &self.host {
            lines.push(format!("Host     {server}\n         {}", or_unknown(build.clone(), |build| build)));
            lines.push(format!("Devices  {}", or_unknown(devices.as_ref(), listed)));
        }
        lines.extend(self.model.iter().map(|model| {
            format!(
                "Model    {}: {} dense, {} of experts",
                model.architecture,
                size(model.dense_bytes),
                size(model.expert_bytes)
            )
        }));
        lines.extend(
            self.problems.iter().map(|Problem { problem, remedy }| format!("\nProblem: {problem}\nRemedy:  {remedy}")),
        );
        lines.extend(self.problems.is_empty().then(|| "\nNo problems found.".to_owned()));
        lines.join("\n")
    }
}

pub fn run(args: &Args) -> Result<()> {
    let (machine, server) = (Machine::describe(), args.programs.find()?);
    let gpus = ask("nvidia-smi", &["--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]);
    eprintln!("Measuring memory and disk bandwidth");
    let mut report = Report {
        command: crate::version::of_library(),
        memory_bytes_per_second: machine.measure_memory(),
        machine,
        lockable_memory: lockable_memory(),
        disk: None,
        nvidia_gpus: gpus.ok().map(|text| text.lines().map(String::from).collect()),
        host: None,
        model: None,
        problems: Vec::new(),
    };
    report.check_machine();
    report.check_host(server);
    match &args.model {
        Some(model) => report.check_model(model)?,
        None => report.check_disk(&crate::cache_directory()?.join("scratch"), false, MIB),
    }
    args.output.print(&report, || report.text())
}
