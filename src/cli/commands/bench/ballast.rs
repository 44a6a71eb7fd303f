//! Holds memory down, so that the page cache cannot hide the disk.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use anyhow::{Result, ensure};
use expert_arena::{available_memory, settled_available_memory};

use crate::report::MIB;

/// Below this the machine itself starts to thrash.
pub const LEAST_FREE_MIB: u64 = 700;
const STEP_BYTES: u64 = 256 * MIB;

#[derive(clap::Args)]
pub struct Args {
    free_mib: u64,
}

/// In a process of its own, which is the first that the kernel kills, and which ends when its parent does.
pub fn run(args: &Args) -> Result<()> {
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let mut held = Vec::new();
    let excess_in = |available: u64| available.checked_sub(args.free_mib * MIB).filter(|&excess| excess > 8 * MIB);
    while let Some(excess) = excess_in(available_memory()).or_else(|| excess_in(settled_available_memory())) {
        let mut block = memmap2::MmapMut::map_anon(excess.min(STEP_BYTES) as usize)?;
        expert_arena::keep_resident(block.as_ptr().addr(), block.len());
        block.iter_mut().step_by(4096).for_each(|byte| *byte = 1);
        held.push(block);
    }
    println!("ready");
    std::io::stdin().read_line(&mut String::new())?;
    Ok(())
}

pub struct Ballast(Child);

impl Ballast {
    pub fn leave(free_mib: u64) -> Result<Self> {
        let available = settled_available_memory() / MIB;
        ensure!(free_mib <= available, "--free-mib {free_mib} is more than the {available} MiB that are available");
        eprintln!("Holding all memory but {free_mib} MiB");
        let mut command = Command::new(std::env::current_exe()?);
        let mut ballast = Self(
            command
                .args(["hold-memory", &free_mib.to_string()])
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()?,
        );
        let said = ballast.0.stdout.take().and_then(|output| BufReader::new(output).lines().next());
        ensure!(said.is_some(), "the memory could not be held");
        Ok(ballast)
    }

    pub fn check(&mut self) -> Result<()> {
        ensure!(
            self.0.try_wait()?.is_none(),
            "the ballast was killed, so the figures are void: give it a smaller arena, or raise --free-mib"
        );
        Ok(())
    }
}

impl Drop for Ballast {
    fn drop(&mut self) {
        // Waiting closes its input.
        let _ = self.0.wait();
    }
}
