//! What `doctor` found, and how it is shown.

use serde::Serialize;

use crate::gpu_check::GpuCheck;
use crate::machine::{Disk, Machine};
use crate::planning::sizes::Sizes;
use crate::report::{counted, or_unknown, rate, size};
use crate::team;

#[derive(Serialize)]
pub(crate) struct Problem {
    problem: String,
    remedy: String,
}

#[derive(Serialize)]
pub(crate) struct Host {
    pub server: String,
    /// The sources that it was built from, and the ABI that it was built against and has found.
    pub build: Option<String>,
    pub matches_this_command: bool,
    /// For an unpatched host that the plug-in has passed its self-test in.
    pub plugin_layout: Option<String>,
    pub devices: Option<Vec<String>>,
}

#[derive(Serialize)]
pub(crate) struct Report {
    pub command: String,
    pub machine: Machine,
    pub memory_bytes_per_second: f64,
    /// How much memory the process may lock, where the OS says.
    pub lockable_memory: Option<String>,
    pub disk: Option<Disk>,
    /// Each NVIDIA GPU's name, memory and driver. Other makers' show among the host's devices.
    pub nvidia_gpus: Option<Vec<String>>,
    pub host: Option<Host>,
    pub model: Option<Sizes>,
    pub gpu_check: Option<GpuCheck>,
    /// The addresses given to `--rpc` that answer.
    pub answering: Vec<String>,
    pub split: Option<team::Report>,
    pub problems: Vec<Problem>,
}

fn listed(items: &[String]) -> String {
    if items.is_empty() { "none".to_owned() } else { items.join("; ") }
}

fn disk_text(disk: Disk) -> String {
    let reads = if disk.direct { "direct" } else { "buffered" };
    format!("{} measured, with {reads} reads", rate(disk.bytes_per_second))
}

impl Report {
    pub(crate) fn note(&mut self, problem: impl Into<String>, remedy: impl Into<String>) {
        self.problems.push(Problem { problem: problem.into(), remedy: remedy.into() });
    }

    fn machine_lines(&self) -> Vec<String> {
        let machine = &self.machine;
        let cpu = or_unknown(machine.cpu.as_deref(), str::to_owned);
        let available = size(machine.available_memory_bytes);
        let total = size(machine.total_memory_bytes);
        let limit = match machine.memory_limit_headroom_bytes {
            Some(headroom) => format!("{} left", size(headroom)),
            None => "none found".to_owned(),
        };
        let lockable = or_unknown(self.lockable_memory.as_deref(), str::to_owned);
        let gpus = self.nvidia_gpus.as_deref().map_or("no driver answers".to_owned(), listed);
        let cores = counted(machine.cores as u64, "core", "cores");
        vec![
            format!("CPU      {cpu}, {cores}: {}", machine.cpu_features.join(" ")),
            format!("Memory   {available} available of {total}, {} measured", rate(self.memory_bytes_per_second)),
            format!("Limits   on memory: {limit}; on locking it: {lockable}"),
            format!("Disk     {}", or_unknown(self.disk, disk_text)),
            format!("NVIDIA   {gpus}"),
        ]
    }

    pub(crate) fn text(&self) -> String {
        let mut lines = vec![format!("Command  expert-arena {}", self.command)];
        lines.extend(self.machine_lines());
        if let Some(Host { server, build, plugin_layout, devices, .. }) = &self.host {
            let as_plugin =
                plugin_layout.as_ref().map(|layout| format!("unpatched; the plug-in supports it ({layout})"));
            lines
                .push(format!("Host     {server}\n         {}", or_unknown(build.clone().or(as_plugin), String::from)));
            lines.push(format!("Devices  {}", or_unknown(devices.as_deref(), listed)));
        }
        if let Some(Sizes { architecture, dense_bytes, expert_bytes, .. }) = &self.model {
            lines.push(format!(
                "Model    {architecture}: {} dense, {} of experts",
                size(*dense_bytes),
                size(*expert_bytes)
            ));
        }
        lines.extend(self.gpu_check.as_ref().map(GpuCheck::text));
        if !self.answering.is_empty() {
            lines.push(format!("RPC      answering: {}", self.answering.join(", ")));
        }
        lines.extend(self.split.as_ref().map(team::Report::text));
        for Problem { problem, remedy } in &self.problems {
            lines.push(format!("\nProblem: {problem}\nRemedy:  {remedy}"));
        }
        if self.problems.is_empty() {
            lines.push("\nNo problems found.".to_owned());
        }
        lines.join("\n")
    }
}
