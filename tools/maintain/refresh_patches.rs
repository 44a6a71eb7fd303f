//! `maintain refresh-patches`

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::llama_build::pin::Pin;
use crate::llama_build::series::{FileDiff, PatchFile, read_text};
use crate::llama_build::tree::{self, Overlay};

/// Rewrite patches/ from vendor/llama.cpp, unpacking and patching that first if it is absent
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The expert-arena checkout
    #[arg(long, value_name = "DIR", default_value = ".")]
    checkout: PathBuf,
    /// Make the series apply to this llama.cpp instead of the pinned one
    #[arg(long, value_name = "DIR")]
    source: Option<PathBuf>,
}

fn read_series(directory: &Path) -> Result<Vec<PatchFile>> {
    let mut series = Vec::new();
    let entries =
        fs::read_dir(directory).with_context(|| format!("no {}: run this in a checkout", directory.display()))?;
    for entry in entries {
        let entry = entry?;
        if entry.path().extension().is_some_and(|extension| extension == "patch") {
            series.push(PatchFile::parse(&entry.file_name().to_string_lossy(), &read_text(&entry.path())?));
        }
    }
    series.sort_by(|a, b| a.name.cmp(&b.name));
    ensure!(!series.is_empty(), "{} holds no patches", directory.display());
    Ok(series)
}

fn diff(path: &str, original: &str, changed: &str) -> String {
    let mut options = diffy::DiffOptions::new();
    options.set_original_filename(format!("a/{path}")).set_modified_filename(format!("b/{path}"));
    options.create_patch(original, changed).to_string()
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let directory = args.checkout.join("patches");
    let edited = args.checkout.join("vendor/llama.cpp");
    let mut series = read_series(&directory)?;
    let upstream = Pin::carried()?.tree_or(args.source.as_deref())?;
    if !edited.exists() {
        let mut overlay = Overlay::new();
        for patch in &series {
            patch.apply(&upstream, &mut overlay)?;
        }
        tree::mirror(&upstream, &overlay, &edited)?;
        eprintln!("Unpacked the patched tree into {}. Edit it, then run this again.", edited.display());
    }
    // A file that no patch has yet joins the last.
    for path in tree::source_files(&upstream)? {
        let name = path.to_string_lossy().replace('\\', "/");
        let is_listed = series.iter().flat_map(|patch| &patch.diffs).any(|diff| diff.path == name);
        let now = fs::read(edited.join(&path)).with_context(|| format!("{} lacks {name}", edited.display()))?;
        if !is_listed && now != fs::read(upstream.join(&path))? {
            series
                .last_mut()
                .expect("the series is not empty")
                .diffs
                .push(FileDiff { path: name, text: String::new() });
        }
    }
    for patch in series {
        let mut text = patch.description;
        for FileDiff { path, .. } in &patch.diffs {
            let original = read_text(&upstream.join(path))?;
            let changed = read_text(&edited.join(path))?;
            if original != changed {
                text += &diff(path, &original, &changed);
            }
        }
        tree::write_if_changed(&directory.join(&patch.name), text.as_bytes())?;
        println!("{}", patch.name);
    }
    Ok(())
}
