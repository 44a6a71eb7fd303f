//! Names the build after its sources, and lists those sources so that the command can carry them.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

/// What `expert-arena setup` needs in order to work far from any checkout.
const CARRIED: [&str; 7] = ["Cargo.toml", "Cargo.lock", "build.rs", "src", "include", "patches", "vendor/pin.json"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let root = env::current_dir()?;
    let mut digest = crc32fast::Hasher::new();
    let mut listing = String::from("&[\n");
    for carried in CARRIED {
        println!("cargo::rerun-if-changed={carried}");
        let is_source = |entry: &walkdir::DirEntry| entry.file_name() != "__pycache__";
        for entry in walkdir::WalkDir::new(carried).sort_by_file_name().into_iter().filter_entry(is_source) {
            let path = entry?.into_path();
            if path.is_file() {
                digest.update(&fs::read(&path)?);
                let name = path.to_string_lossy().replace('\\', "/");
                writeln!(listing, "({name:?}, include_bytes!({:?})),", root.join(path))?;
            }
        }
    }
    fs::write(Path::new(&env::var("OUT_DIR")?).join("sources.rs"), listing + "]")?;
    println!(
        "cargo::rustc-env=EXPERT_ARENA_BUILD_ID=expert-arena {}+{:08x}",
        env::var("CARGO_PKG_VERSION")?,
        digest.finalize()
    );
    println!("cargo::rustc-env=EXPERT_ARENA_TARGET={}", env::var("TARGET")?);
    // Hosts then record the library's name, not the place where it was built.
    match env::var("CARGO_CFG_TARGET_OS")?.as_str() {
        "linux" => println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libexpert_arena.so"),
        "macos" => println!("cargo::rustc-link-arg-cdylib=-Wl,-install_name,@rpath/libexpert_arena.dylib"),
        _ => {}
    }
    Ok(())
}
