//! What ggml calls when it loads the library.

use std::panic::catch_unwind;
use std::ptr::null_mut;

use anyhow::{Result, ensure};

use super::ggml::Host;
use super::handshake::{Instructions, VARIABLE, Verdict};
use super::{devices, log, objects, ollama, self_test};
use crate::engine::ggml::Object;
use crate::error::Error;

fn prove(instructions: &Instructions) -> Result<String> {
    instructions.settings()?;
    let host = Host::connect()?;
    self_test::run(host, objects::registry(host))?;
    Ok(host.layout.fingerprint.to_string())
}

/// Null leaves the host as it is without the plug-in.
fn start(instructions: &Instructions) -> Result<Object> {
    if ollama::is_go_engine() {
        ollama::warn_of_uncached_model();
        return Ok(null_mut());
    }
    if instructions.only_asks_about_gpu {
        Verdict::GpuSharesRam(devices::gpu_shares_ram()).print();
        std::process::exit(0);
    }
    let Some(proven) = &instructions.proven_layout else {
        Verdict::Testing.print();
        prove(instructions).map_or_else(|error| Verdict::Refusal(format!("{error:#}")), Verdict::ProvenLayout).print();
        std::process::exit(0);
    };
    let host = Host::connect()?;
    let found = host.layout.fingerprint.to_string();
    ensure!(found == *proven, "this program's ggml has the layout {found}, but the one that was tested had {proven}");
    Ok(objects::registry(host))
}

/// A host may call it more than once.
#[unsafe(no_mangle)]
extern "C" fn ggml_backend_init() -> Object {
    // A patched host's CPU library links this one, so ggml finds this function there too.
    if [VARIABLE, "GGML_BACKEND_PATH"].iter().all(|name| std::env::var_os(name).is_none()) {
        return null_mut();
    }
    let instructions = match Instructions::from_environment() {
        Ok(instructions) => instructions,
        Err(error) => {
            log::error(&error);
            return null_mut();
        }
    };
    let outcome = catch_unwind(|| start(&instructions)).unwrap_or_else(|panic| Err(Error::from_panic(&*panic).into()));
    outcome.unwrap_or_else(|error| {
        // The cache was asked for. Without it, the host would go on to read the whole model into memory.
        log::error(&error);
        std::process::exit(1)
    })
}
