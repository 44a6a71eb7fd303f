//! A thread count for a host that would ignore a CPU quota or an affinity mask, and then spin at every barrier.

use super::server_flags::ServerFlags;
use crate::plugin_host::Launch;

const THREADS: &[&str] = &["-t", "--threads", "LLAMA_ARG_THREADS"];

pub(crate) fn add_limit(launch: &mut Launch) {
    if !launch.takes_threads || ServerFlags(&launch.words()).given(THREADS).is_some() {
        return;
    }
    let Some(cores) = expert_arena::internal::limited_cores() else { return };
    launch.command.args(["-t", &cores.to_string()]);
    launch.notes.push(format!(
        "Added -t {cores}, as a CPU quota or an affinity mask allows no more. The output is stock's with the same -t"
    ));
}
