//! A limit for an unpatched server's prompt cache, which would otherwise grow until the server is killed.

use std::path::Path;

use expert_arena::internal::gguf::Gguf;

use super::budgets::most_for_prompt_cache;
use super::server_flags::{MODEL, PROMPT_CACHE, ServerFlags};
use super::sizes::Sizes;
use crate::plugin_host::Launch;
use crate::programs;
use crate::report::MIB;

/// In MiB. `None` if the user has chosen one, if the server's own would fit, or if there is no telling what would.
fn limit_for(launch: &Launch) -> Option<u64> {
    let words = launch.words();
    let given = ServerFlags(&words);
    if given.given(PROMPT_CACHE).is_some() {
        return None;
    }
    let usage = given.usage().ok()?;
    let model = Gguf::read_headers(Path::new(&given.given(MODEL)?)).ok()?;
    if model.layers.is_empty() {
        return None;
    }
    // What others have taken may be free again by the time that it is needed.
    let most = most_for_prompt_cache(&model, &Sizes::of(&model).ok()?, &usage, expert_arena::internal::total_memory());
    if most >= usage.prompt_cache_bytes {
        return None;
    }
    // A GPU would take the dense weights and the KV cache out of that sum.
    let has_gpu = !programs::devices(launch.command.get_program().as_ref(), None).ok()?.is_empty();
    if has_gpu { None } else { Some((most / MIB).max(1)) }
}

pub(crate) fn add_limit(launch: &mut Launch) {
    if launch.has_unwatched_prompt_cache
        && let Some(mib) = limit_for(launch)
    {
        launch.command.args(["--cache-ram", &mib.to_string()]);
        launch.notes.push(format!("Added --cache-ram {mib}, as memory has no room for more saved conversations"));
    }
}
