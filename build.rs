//! Names the library's build after its sources, and lists those sources so that the command can carry them.

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use walkdir::WalkDir;

/// What `expert-arena setup` needs in order to build the library and the host far from any checkout.
const CARRIED: [&str; 7] = ["Cargo.toml", "Cargo.lock", "build.rs", "src", "include", "patches", "vendor/pin.json"];
/// No part of the library or the host, so a change here leaves an installed host current.
const COMMAND_SOURCES: &str = "src/cli";

/// Also tells Cargo to watch them.
fn carried_files() -> Result<Vec<PathBuf>, walkdir::Error> {
    let command = Path::new(COMMAND_SOURCES);
    let is_carried = |entry: &walkdir::DirEntry| entry.path() != command && entry.file_name() != "__pycache__";
    let mut files = Vec::new();
    for carried in CARRIED {
        for entry in WalkDir::new(carried).sort_by_file_name().into_iter().filter_entry(is_carried) {
            let path = entry?.into_path();
            // Cargo watches everything within a folder, so the one that holds the command is left out.
            if !command.starts_with(&path) {
                println!("cargo::rerun-if-changed={}", path.display());
            }
            if path.is_file() {
                files.push(path);
            }
        }
    }
    Ok(files)
}

/// Tells src/cli/version.rs where to find the commit. Git itself would take any enclosing repository for ours.
fn point_to_commit() {
    println!("cargo::rustc-check-cfg=cfg(own_repository)");
    let vcs_info = fs::read_to_string(".cargo_vcs_info.json").unwrap_or_default();
    println!("cargo::rustc-env=EXPERT_ARENA_VCS_INFO={}", vcs_info.replace(['\r', '\n'], ""));
    if vcs_info.is_empty() && Path::new(".git").exists() {
        println!("cargo::rustc-cfg=own_repository");
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let root = env::current_dir()?;
    let mut digest = crc32fast::Hasher::new();
    let mut listing = String::from("&[\n");
    for path in carried_files()? {
        digest.update(&fs::read(&path)?);
        let name = path.to_string_lossy().replace('\\', "/");
        writeln!(listing, "({name:?}, include_bytes!({:?})),", root.join(path))?;
    }
    fs::write(Path::new(&env::var("OUT_DIR")?).join("sources.rs"), listing + "]")?;
    let version = env::var("CARGO_PKG_VERSION")?;
    println!("cargo::rustc-env=EXPERT_ARENA_BUILD_ID=expert-arena {version}+{:08x}", digest.finalize());
    point_to_commit();
    println!("cargo::rustc-env=EXPERT_ARENA_TARGET={}", env::var("TARGET")?);
    // Hosts then record the library's name, not the place where it was built.
    match env::var("CARGO_CFG_TARGET_OS")?.as_str() {
        "linux" => println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libexpert_arena.so"),
        "macos" => println!("cargo::rustc-link-arg-cdylib=-Wl,-install_name,@rpath/libexpert_arena.dylib"),
        _ => {}
    }
    Ok(())
}
