//! What this machine has, and how fast it measures.

use std::hint::black_box;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use expert_arena::SampleWeights;
use serde::Serialize;
use sysinfo::System;

use crate::report::MIB;

const MEMORY_SAMPLE_BYTES: u64 = 512 * MIB;
const DISK_SAMPLE_BYTES: u64 = 128 * MIB;
const PASSES: u32 = 5;
const ARITHMETIC_TIME: Duration = Duration::from_millis(300);
const DISK_TIME: Duration = Duration::from_secs(2);

#[derive(Serialize)]
pub struct Machine {
    pub os: Option<String>,
    pub cpu: Option<String>,
    pub cores: usize,
    pub cpu_features: Vec<&'static str>,
    pub total_memory_bytes: u64,
    pub available_memory_bytes: u64,
    /// What a control group or the commit limit still allows, if there is one.
    pub memory_limit_headroom_bytes: Option<u64>,
}

fn cpu_features() -> Vec<&'static str> {
    macro_rules! present {
        ($detect:path: $($name:tt),*) => { [$(($name, { use $detect as detect; detect!($name) })),*] };
    }
    #[cfg(target_arch = "x86_64")]
    let features =
        present!(std::arch::is_x86_feature_detected: "avx2", "fma", "f16c", "avx512bw", "avx512vnni", "avxvnni", "sha");
    #[cfg(target_arch = "aarch64")]
    let features = present!(std::arch::is_aarch64_feature_detected: "neon", "dotprod", "i8mm", "sve", "sha2");
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let features: [(&str, bool); 0] = [];
    features.into_iter().filter_map(|(name, is_present)| is_present.then_some(name)).collect()
}

impl Machine {
    pub fn describe() -> Self {
        let mut system = System::new();
        system.refresh_memory();
        system.refresh_cpu_list(sysinfo::CpuRefreshKind::nothing());
        let allowed = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            os: System::long_os_version(),
            cpu: system.cpus().first().map(|cpu| cpu.brand().trim().to_owned()),
            cores: System::physical_core_count().unwrap_or(allowed).min(allowed),
            cpu_features: cpu_features(),
            total_memory_bytes: system.total_memory(),
            available_memory_bytes: expert_arena::available_memory(),
            memory_limit_headroom_bytes: expert_arena::memory_headroom().filter(|&left| left < system.total_memory()),
        }
    }

    fn sample_bytes(&self) -> usize {
        MEMORY_SAMPLE_BYTES.min(self.available_memory_bytes / 4).max(1) as usize
    }

    /// A share for each core.
    pub fn sample_weights(&self) -> Vec<SampleWeights> {
        (0..self.cores).map(|_| SampleWeights::new(self.sample_bytes() / self.cores)).collect()
    }

    /// Bytes a second that all cores together can read: the best of several passes over more than any CPU cache holds.
    pub fn measure_memory(&self) -> f64 {
        let words = vec![1_u64; self.sample_bytes().div_ceil(8)];
        // One stream leaves much of the bandwidth unused, as the CPU does not fetch across pages.
        let sum = |share: &[u64]| {
            let lines = share.as_chunks::<8>().0;
            let streams: [_; 4] = std::array::from_fn(|stream| &lines[stream * (lines.len() / 4)..][..lines.len() / 4]);
            (0..lines.len() / 4).map(|at| streams.iter().map(|stream| stream[at][0]).sum::<u64>()).sum::<u64>()
        };
        let pass = |_| {
            let started = Instant::now();
            std::thread::scope(|scope| {
                for share in words.chunks(words.len().div_ceil(self.cores)) {
                    scope.spawn(move || black_box(sum(share)));
                }
            });
            size_of_val(&words[..]) as f64 / started.elapsed().as_secs_f64()
        };
        (0..PASSES).map(pass).fold(0.0, f64::max)
    }

    /// Multiply-adds of bytes a second on all cores together, in a plain loop that stays in the CPU's cache.
    pub fn measure_arithmetic(&self) -> f64 {
        let rate = || {
            let (started, bytes, mut done) = (Instant::now(), [3_i8; 4096], 0);
            while started.elapsed() < ARITHMETIC_TIME {
                let (left, right) = (black_box(&bytes), black_box(&bytes));
                black_box(left.iter().zip(right).map(|(&a, &b)| i32::from(a) * i32::from(b)).sum::<i32>());
                done += bytes.len();
            }
            done as f64 / started.elapsed().as_secs_f64()
        };
        std::thread::scope(|scope| {
            let cores: Vec<_> = (0..self.cores).map(|_| scope.spawn(rate)).collect();
            cores.into_iter().flat_map(|core| core.join()).sum()
        })
    }
}

/// Bytes a second of one GGUF type that all cores together can multiply by a token, if it has a kernel here.
pub fn measure_products(shares: &[SampleWeights], format: u32, width: u64, row_bytes: u64) -> Option<f64> {
    let rate = |share: &SampleWeights| share.measure(format, width as usize, row_bytes as usize).ok();
    let pass = |_| {
        std::thread::scope(|scope| {
            let cores: Vec<_> = shares.iter().map(|share| scope.spawn(|| rate(share))).collect();
            cores.into_iter().map(|core| core.join().ok()?).sum::<Option<f64>>()
        })
    };
    (0..PASSES).filter_map(pass).filter(|&rate| rate > 0.0).reduce(f64::max)
}

/// How many cores' worth of work other programs are doing.
pub fn busy_cores() -> f64 {
    let mut system = System::new();
    system.refresh_cpu_usage();
    std::thread::sleep(Duration::from_millis(500));
    system.refresh_cpu_usage();
    system.cpus().iter().map(|cpu| f64::from(cpu.cpu_usage()) / 100.0).sum()
}

#[derive(Clone, Copy, Serialize)]
pub struct Disk {
    pub bytes_per_second: f64,
    pub direct: bool,
}

impl Disk {
    /// On the file itself if it `is_whole` and large enough, else on a scratch file beside it.
    pub fn measure(file: &Path, is_whole: bool, read_bytes: u64) -> Result<Self> {
        let measure = |path: &Path| {
            expert_arena::drop_from_page_cache(path)?;
            let read_bytes = read_bytes.clamp(4096, 16 * MIB) as usize;
            // A disk can burst for a moment, so the first reads are not counted.
            expert_arena::measure_reads(path, read_bytes, DISK_TIME / 4)?;
            let (bytes_per_second, direct) = expert_arena::measure_reads(path, read_bytes, DISK_TIME)?;
            Ok(Self { bytes_per_second, direct })
        };
        if is_whole && file.metadata()?.len() >= DISK_SAMPLE_BYTES {
            return measure(file);
        }
        let folder = file.canonicalize().or_else(|_| std::path::absolute(file))?.with_file_name("");
        let write = || {
            let (mut scratch, mut noise) = (tempfile::NamedTempFile::new_in(&folder)?, vec![0; MIB as usize]);
            for _ in 0..DISK_SAMPLE_BYTES / MIB {
                fastrand::fill(&mut noise);
                scratch.write_all(&noise)?;
            }
            // Closed, as on Windows a model is not opened while anything can write to it.
            std::io::Result::Ok(scratch.into_temp_path())
        };
        measure(&write().with_context(|| format!("cannot write a scratch file in {}", folder.display()))?)
    }
}
