//! What a worker was started with. Nothing from the network changes it.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::engine::load::OpenModel;
use crate::gguf::experts::is_experts;
use crate::patched::process::{self, SETTINGS};
use crate::workers::Description;
use crate::{MIB, os, source};

const DISK_MEASURING_TIME: Duration = Duration::from_millis(500);

static STATION: OnceLock<Station> = OnceLock::new();

pub(crate) struct Station {
    pub model: PathBuf,
    pub threads: u32,
    /// The CPU's features, as ggml uses them.
    pub cpu: String,
}

pub(crate) fn get() -> Result<&'static Station> {
    STATION.get().context("this is no worker")
}

fn describe_layers(model: &OpenModel) -> Result<String> {
    let experts = model.gguf.tensors.iter().filter(|tensor| is_experts(tensor));
    let blocks: Vec<u32> = experts.filter_map(|tensor| tensor.block()).collect();
    let name = model.gguf.paths[0].display();
    let (first, last) =
        blocks.iter().min().zip(blocks.iter().max()).with_context(|| format!("{name} has no experts"))?;
    Ok(format!("{name} has experts for layers {first} to {last}"))
}

impl Station {
    /// Fails now for what would otherwise fail once a server came.
    pub(crate) fn start(self) -> Result<()> {
        SETTINGS.write().is_enabled = true;
        let chosen = SETTINGS.read_recursive();
        chosen.check()?;
        ensure!(!chosen.has_l1(), "a worker computes on its CPU, so it cannot have an L1");
        ensure!(!chosen.is_fast(), "a worker gives stock's bits, so it cannot use the fast kernels");
        process::log().info(&describe_layers(&self.open_model()?)?);
        STATION.get_or_init(|| self);
        Ok(())
    }

    /// Anew for each server, so that a file that has been mended or replaced needs no restart.
    pub(super) fn open_model(&self) -> Result<OpenModel> {
        OpenModel::of_shards_beside(&self.model)
    }

    pub(super) fn arithmetic(&self) -> String {
        format!("{} threads, {}", self.threads, self.cpu)
    }

    pub(super) fn describe(&self) -> Result<Description> {
        let gguf = self.open_model()?.gguf;
        let experts: Vec<_> = gguf.tensors.iter().filter(|tensor| is_experts(tensor)).collect();
        let first = experts.first().context("its model has no experts")?;
        let read_bytes = first.as_part().bytes.min(16 * MIB) as usize;
        let (disk_bytes_per_second, _) =
            source::measure_reads(&gguf.paths[first.file], read_bytes, DISK_MEASURING_TIME)?;
        let chosen = SETTINGS.read_recursive();
        let available_bytes = chosen.available.of_ram().unwrap_or_else(os::settled_available_memory);
        Ok(Description {
            model: self.model.display().to_string(),
            experts: experts.iter().map(|tensor| (tensor.name.clone(), tensor.bytes)).collect(),
            available_bytes,
            budget_bytes: chosen.l2_size.of_ram(),
            disk_bytes_per_second,
            threads: self.threads,
        })
    }
}
