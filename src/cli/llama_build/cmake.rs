//! Drives CMake. The `cmake` crate prints to its own standard output and panics on failure, so it gets a process.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::process::step;
use crate::python::Python;

const PROGRAMS: [&str; 7] = [
    "llama-server",
    "llama-cli",
    "llama-bench",
    "llama-perplexity",
    "llama-quantize",
    "llama-gguf-split",
    "ggml-rpc-server",
];

/// No Web UI is downloaded, and programs find their libraries beside them.
const DEFINITIONS: [&str; 8] = [
    "LLAMA_OPENSSL=ON",
    "LLAMA_USE_PREBUILT_UI=OFF",
    "GGML_RPC=ON",
    // The build's own search path would name its folder, which stock and patched share, or end in an empty entry.
    "CMAKE_BUILD_WITH_INSTALL_RPATH=ON",
    if cfg!(target_os = "macos") { "CMAKE_INSTALL_RPATH=@loader_path" } else { "CMAKE_INSTALL_RPATH=$ORIGIN" },
    // The crate would otherwise add flags of its own.
    "CMAKE_C_FLAGS=",
    // MSVC's own default has this, and without it exceptions run no destructors.
    if cfg!(target_env = "msvc") { "CMAKE_CXX_FLAGS=/EHsc" } else { "CMAKE_CXX_FLAGS=" },
    "CMAKE_ASM_FLAGS=",
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Holds `source`, and gets `build`.
    directory: PathBuf,
    definitions: Vec<String>,
}

/// `expert-arena run-cmake`, which `build` starts.
pub(crate) fn run(args: &Args) -> Result<()> {
    let target = env!("EXPERT_ARENA_TARGET");
    let mut config = cmake::Config::new(args.directory.join("source"));
    config
        .out_dir(&args.directory)
        .target(target)
        .host(target)
        .profile("Release")
        .generator("Ninja")
        .no_default_flags(true);
    for definition in DEFINITIONS.into_iter().chain(args.definitions.iter().map(String::as_str)) {
        let (name, value) = definition.split_once('=').with_context(|| format!("{definition} is not NAME=VALUE"))?;
        config.define(name, value);
    }
    config.build_target(PROGRAMS[0]);
    for program in &PROGRAMS[1..] {
        config.build_arg(program);
    }
    config.build();
    Ok(())
}

pub(crate) fn check_compiler() -> Result<()> {
    let found = std::env::var_os("CXX").is_some()
        || ["c++", "g++", "clang++", "cl"].iter().any(|name| which::which(name).is_ok());
    ensure!(found, "a C++ compiler is needed (on Debian or Ubuntu: sudo apt-get install build-essential)");
    Ok(())
}

/// Builds `directory/source` into `directory/build/bin`.
pub(crate) fn build(directory: &Path, definitions: &[String]) -> Result<()> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("run-cmake").arg(directory).args(definitions);
    if ["cmake", "ninja"].iter().any(|tool| which::which(tool).is_err()) {
        let python = Python::prepare()?;
        python.install("CMake and Ninja", ["cmake>=3.25,<4", "ninja>=1.11,<2"])?;
        let path = std::env::var_os("PATH").unwrap_or_default();
        command.env("PATH", std::env::join_paths(std::env::split_paths(&path).chain([python.programs()]))?);
    }
    command
        .env("NUM_JOBS", std::thread::available_parallelism()?.to_string())
        .env("OPT_LEVEL", "3")
        .env("DEBUG", "false");
    // With relative paths, ccache (if there is one) shares objects between builds.
    command.env("CCACHE_BASEDIR", directory).env("CCACHE_NOHASHDIR", "1");
    // Else llama.cpp would take the commit of whatever repository the cache happens to lie in for its own.
    command.env("GIT_CEILING_DIRECTORIES", directory);
    step("Building llama.cpp (about ten minutes on two cores, the first time)", command)
}
