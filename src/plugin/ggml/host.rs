//! The ggml that has loaded us.

use std::ffi::{c_char, c_int};
use std::ptr::NonNull;

use anyhow::{Context, Result, ensure};
use once_cell::sync::OnceCell;

use super::api::BackendApi;
use super::layout::Layout;
use super::types::TypesApi;
use crate::engine::ggml::{Ggml, Lookup, Object, function};
use crate::os::LoadedLibraries;

pub(crate) struct Host {
    pub ggml: Ggml,
    pub api: BackendApi,
    pub types: Option<TypesApi>,
    pub layout: &'static Layout,
    _libraries: LoadedLibraries,
}

static HOST: OnceCell<Host> = OnceCell::new();

/// Ollama exports no registry of back ends, but the CPU's library exports its own entry.
fn find_cpu_registry(lookup: Lookup) -> Option<Object> {
    // SAFETY: these are the two functions' signatures.
    let registry = unsafe {
        match function::<unsafe extern "C" fn(*const c_char) -> Object>(lookup, "ggml_backend_reg_by_name") {
            Some(by_name) => by_name(c"CPU".as_ptr()),
            None => function::<unsafe extern "C" fn() -> Object>(lookup, "ggml_backend_cpu_reg")?(),
        }
    };
    (!registry.is_null()).then_some(registry)
}

impl Host {
    pub(crate) fn connect() -> Result<&'static Self> {
        HOST.get_or_try_init(Self::find)
    }

    /// For callbacks, which the host can only have been given after `connect`.
    pub(crate) fn get() -> &'static Self {
        HOST.wait()
    }

    fn find() -> Result<Self> {
        let libraries = LoadedLibraries::with_name("ggml");
        let copies = libraries.definitions_of("ggml_op_name");
        ensure!(copies > 0, "it is a static build, with no shared library of ggml");
        ensure!(copies == 1, "it has loaded more than one copy of ggml");
        let lookup = |name: &str| libraries.addresses_of(name).find_map(NonNull::new);
        let api = BackendApi::find(&lookup)?;
        let cpu_registry = find_cpu_registry(&lookup).context("it has loaded no CPU back end")?;
        // SAFETY: a registry entry starts with its API version.
        let layout = Layout::measure(&api, unsafe { *cpu_registry.cast::<c_int>() })?;
        // SAFETY: the layout is a known one, and the self-test looks at a tensor's fields.
        let ggml = unsafe { Ggml::find(&lookup, cpu_registry) }?;
        let types = TypesApi::find(&lookup).ok();
        Ok(Self { ggml, api, types, layout, _libraries: libraries })
    }
}
