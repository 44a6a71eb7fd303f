//! How many compute threads this process can run at once.

/// `None` unless a CPU quota or an affinity mask leaves fewer physical cores than llama.cpp would count.
#[cfg(target_os = "linux")]
pub fn limited_cores() -> Option<usize> {
    let cpus = super::linux::Cpus::of_this_process();
    // It counts the quota of either version of control groups, rounded down.
    let runnable = std::thread::available_parallelism().ok()?.get();
    let cores = cpus.allowed_cores().min(runnable);
    (1..cpus.cores_of_machine()).contains(&cores).then_some(cores)
}

/// Only Linux's limits are known.
#[cfg(not(target_os = "linux"))]
pub fn limited_cores() -> Option<usize> {
    None
}
