//! Each check adds what it measures, and the problems that it finds, to the report.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use expert_arena::internal::sizing::Budget;

use super::report::{Host, Report};
use crate::machine::Disk;
use crate::planning::budgets::Budgets;
use crate::planning::context::{self, Room};
use crate::planning::server_flags::ServerFlags;
use crate::planning::sizes::Sizes;
use crate::plugin_host::prove;
use crate::process::ask;
use crate::report::size;
use crate::team::{self, Addresses, Load, Local, Survey, Team};
use crate::{cache_dir, gpu_check, programs};
use expert_arena::internal::gguf::Gguf;

/// Below this, misses cost more than an SSD tier would.
const SLOW_DISK_BYTES_PER_SECOND: f64 = 400e6;
const RUN_SETUP: &str = "run `expert-arena setup`";

pub(crate) fn machine(report: &mut Report) {
    if cfg!(target_arch = "x86_64") && !report.machine.cpu_features.contains(&"avx2") {
        report.note(
            "the CPU lacks AVX2, so the faster kernels cannot run",
            "in a virtual machine, pass the real CPU's type through",
        );
    }
    if let Some(advice) = expert_arena::internal::swap_advice() {
        report.note("weights could be swapped out when memory is short", advice);
    }
    if let Some(headroom) = report.machine.memory_limit_headroom_bytes
        && headroom < report.machine.total_memory_bytes / 4
    {
        report.note("a memory limit leaves less than a quarter of the RAM", "raise the container's or the job's limit");
    }
}

fn writable_cache_directory() -> Result<PathBuf> {
    let directory = cache_dir::create()?;
    tempfile::tempfile_in(&directory).with_context(|| format!("cannot write to {}", directory.display()))?;
    Ok(directory)
}

/// Returns the directory if it can be used.
pub(crate) fn cache_directory(report: &mut Report) -> Option<PathBuf> {
    match writable_cache_directory() {
        Ok(directory) => Some(directory),
        Err(error) => {
            report.note(
                format!("builds, downloads and warm profiles have nowhere to go: {error:#}"),
                "set EXPERT_ARENA_CACHE to a folder that can be written to",
            );
            None
        }
    }
}

pub(crate) fn disk(report: &mut Report, measured: Result<Disk>) {
    let disk = match measured {
        Ok(disk) => disk,
        Err(error) => {
            let problem = format!("the disk was not measured: {error:#}");
            report.note(problem, "give a whole model, or one in a folder that can be written to");
            return;
        }
    };
    report.disk = Some(disk);
    if !disk.direct {
        report.note(
            "this file system refuses direct reads, or returns wrong bytes for them",
            "move the model to a local disk",
        );
    }
    if disk.bytes_per_second < SLOW_DISK_BYTES_PER_SECOND {
        report
            .note("the disk is slow", "move the model to an NVMe disk, or give a folder on one to --expert-cache-ssd");
    }
}

fn plugin_layout(report: &mut Report, server: &Path) -> Option<String> {
    let outcome = ask(server, &["--version"]).and_then(|_| prove(server));
    let note = |error| report.note(format!("llama-server does not run, or lacks the cache: {error:#}"), RUN_SETUP);
    outcome.map(|proof| proof.layout).map_err(note).ok()
}

pub(crate) fn host(report: &mut Report, server: Option<&Path>) {
    let Some(server) = server else {
        report.note("there is no llama-server", RUN_SETUP);
        return;
    };
    let build = ask(server, &["--expert-cache-version"]).ok().and_then(|text| text.lines().next().map(String::from));
    let plugin_layout = if build.is_none() { plugin_layout(report, server) } else { None };
    let matches_this_command = build.as_ref().is_some_and(|build| build.starts_with(expert_arena::BUILD_ID));
    if build.is_some() && !matches_this_command {
        report.note("llama-server is from another version than this command", RUN_SETUP);
    }
    let devices = programs::devices(server, None).ok();
    let has_nvidia_gpu = report.nvidia_gpus.as_ref().is_some_and(|gpus| !gpus.is_empty());
    if has_nvidia_gpu && devices.as_ref().is_some_and(Vec::is_empty) {
        report.note(
            "there is an NVIDIA GPU, and llama-server cannot use it",
            "install the CUDA toolkit and run `expert-arena setup`, or take a CUDA archive",
        );
    }
    report.host =
        Some(Host { server: server.display().to_string(), build, matches_this_command, plugin_layout, devices });
}

pub(crate) fn model(report: &mut Report, path: &Path) -> Result<()> {
    let model = Gguf::read_headers(path)?;
    let sizes = Sizes::of(&model)?;
    let damage = match model.check_whole() {
        Ok(()) => model.find_hole(),
        Err(error) => Some(format!("{error:#}")),
    };
    match damage {
        None => disk(report, Disk::measure_on(path, sizes.read_bytes)),
        Some(damage) => {
            disk(report, Disk::measure_beside(path, sizes.read_bytes));
            report.note(damage, "download the rest of the model");
        }
    }
    if sizes.experts == 0 {
        report.note("the model is dense, so the cache has nothing to do", "run it without --expert-cache");
    }
    let room = Room { ram: report.machine.available_memory_bytes, vram: None };
    let budgets = Budgets::choose(&model, &sizes, &ServerFlags::default().usage()?, room, Budget::Automatic);
    if !budgets.fits {
        report.note(
            format!("the model is predicted to need at least {} of memory", size(budgets.least_memory_bytes)),
            "close other programs, lower the context size, or take a smaller quantisation",
        );
    }
    report.model = Some(sizes);
    Ok(())
}

pub(crate) fn l1(report: &mut Report, server: &Path, path: &Path) -> Result<()> {
    let check = gpu_check::run(server, &Gguf::read_whole(path)?)?;
    if let Some(failure) = &check.failure {
        report.note(
            format!("L1 failed its check: {failure}"),
            "leave the L1 flags out, and attach the record to a report",
        );
    }
    report.gpu_check = Some(check);
    Ok(())
}

fn split_among(report: &Report, survey: &Survey, path: &Path) -> Result<team::Report> {
    let model = Gguf::read_headers(path)?;
    let sizes = Sizes::of(&model)?;
    let usage = ServerFlags::default().usage()?;
    let disk_bytes_per_second = report.disk.context("this machine's disk was not measured")?.bytes_per_second;
    let local =
        Local { memory_bytes: report.machine.available_memory_bytes, budget_bytes: None, disk_bytes_per_second };
    let room = Room { ram: local.memory_bytes.saturating_add(survey.memory_bytes()), vram: None };
    let load = Load::of(&model, &sizes, &usage, context::choose(&model, &sizes, &usage, room))?;
    Ok(Team::divide(&load, survey, local, ServerFlags::default())?.report(&load))
}

pub(crate) fn other_machines(report: &mut Report, server: &Path, others: &Addresses, model: Option<&Path>) {
    let mut survey = Survey::default();
    for address in &others.0 {
        match survey.add(server, address) {
            Ok(()) => report.answering.push(address.clone()),
            Err(error) => report.note(format!("{error:#}"), "run this release's `expert-arena worker MODEL` there"),
        }
    }
    let Some(model) = model.filter(|_| !report.answering.is_empty()) else { return };
    match split_among(report, &survey, model) {
        Ok(split) => report.split = Some(split),
        Err(error) => report.note(format!("{error:#}"), "give each worker this model, and the machines more memory"),
    }
}
