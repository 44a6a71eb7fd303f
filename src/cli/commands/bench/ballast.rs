//! Holds memory down, so that the page cache cannot hide the disk.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use anyhow::{Result, ensure};
use expert_arena::internal::{available_memory, settled_available_memory};

use crate::report::MIB;

/// Below this the machine itself starts to thrash.
pub(crate) const LEAST_FREE_MIB: u64 = 700;
const STEP_BYTES: u64 = 256 * MIB;
const TOLERANCE_BYTES: u64 = 8 * MIB;

#[derive(clap::Args)]
pub(crate) struct Args {
    free_mib: u64,
}

/// How far available memory is above `free_bytes`, unless that is within `TOLERANCE_BYTES`.
fn excess_over(free_bytes: u64) -> Option<u64> {
    let mut excess = available_memory().saturating_sub(free_bytes);
    if excess <= TOLERANCE_BYTES {
        // The quick figure may have been caught in a dip.
        excess = settled_available_memory().saturating_sub(free_bytes);
    }
    (excess > TOLERANCE_BYTES).then_some(excess)
}

/// `expert-arena hold-memory`: a process that the kernel kills before any other, and that ends when its parent does.
pub(crate) fn run(args: &Args) -> Result<()> {
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let mut held = Vec::new();
    while let Some(excess) = excess_over(args.free_mib * MIB) {
        let mut block = memmap2::MmapMut::map_anon(excess.min(STEP_BYTES) as usize)?;
        expert_arena::internal::keep_resident(block.as_ptr().addr(), block.len());
        for page in block.chunks_mut(4096) {
            page[0] = 1;
        }
        held.push(block);
    }
    println!("ready");
    std::io::stdin().read_line(&mut String::new())?;
    Ok(())
}

pub(crate) struct Ballast(Child);

impl Ballast {
    pub(crate) fn leave(free_mib: u64) -> Result<Self> {
        let available = settled_available_memory() / MIB;
        ensure!(free_mib <= available, "--free-mib {free_mib} is more than the {available} MiB that are available");
        eprintln!("Holding all memory but {free_mib} MiB");
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["hold-memory", &free_mib.to_string()]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut ballast = Self(command.spawn()?);
        let output = ballast.0.stdout.take().expect("its output is piped");
        let first_line = BufReader::new(output).lines().next();
        ensure!(first_line.is_some(), "the memory could not be held");
        Ok(ballast)
    }

    pub(crate) fn check(&mut self) -> Result<()> {
        ensure!(
            self.0.try_wait()?.is_none(),
            "the ballast was killed, so the figures are void: give it a smaller arena, or raise --free-mib"
        );
        Ok(())
    }
}

impl Drop for Ballast {
    fn drop(&mut self) {
        // Waiting closes its input, which is its signal to end.
        let _ = self.0.wait();
    }
}
