//! Models by their Hugging Face names.

use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Result, ensure};

use crate::llama_build::pin::Pin;
use crate::lock::lock;
use crate::python::Python;

fn is_word(word: &str) -> bool {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
    word.starts_with(char::is_alphanumeric) && word.chars().all(is_allowed)
}

/// `OWNER/NAME`, or `OWNER/NAME:QUANT`.
pub(crate) fn is_name(text: &str) -> bool {
    let Some((owner, model)) = text.split_once('/') else { return false };
    !text.ends_with(".gguf") && is_word(owner) && model.splitn(2, ':').all(is_word)
}

/// Downloads a repository's GGUF. If it has none, but holds a Granite MoE checkpoint, that is converted to Q8_0.
pub(crate) fn fetch(name: &str) -> Result<PathBuf> {
    let models = crate::cache_dir::create()?.join("models");
    let _lock = lock(&models)?;
    let (repository, quant) = name.split_once(':').unwrap_or((name, ""));
    let converted = models.join(format!("{repository}-Q8_0.gguf"));
    if converted.is_file() && (quant.is_empty() || quant.eq_ignore_ascii_case("Q8_0")) {
        return Ok(converted);
    }
    let python = Python::prepare()?;
    python.install("the packages that fetch models", include_str!("convert/requirements.txt").lines())?;
    let script = |text: &str| {
        let mut command = python.command();
        // From the models folder, so that nothing in the user's own can shadow an import.
        command.args(["-c", text, repository]).current_dir(&models).env("PYTHONUTF8", "1").stderr(Stdio::inherit());
        command
    };
    eprintln!("Fetching {name} from Hugging Face");
    let fetched = script(include_str!("convert/fetch.py")).arg(quant).output()?;
    ensure!(fetched.status.success(), "{name} could not be fetched; if you meant a file, check its path");
    if let Some(path) = String::from_utf8(fetched.stdout)?.lines().last() {
        return Ok(path.into());
    }
    eprintln!("It has no GGUF, so its checkpoint is converted to Q8_0");
    std::fs::create_dir_all(converted.with_file_name(""))?;
    let gguf_py = Pin::carried()?.tree()?.join("gguf-py");
    let status = script(include_str!("convert/granite.py"))
        .arg(&converted)
        .env("PYTHONPATH", gguf_py)
        .stdout(std::io::stderr())
        .status()?;
    ensure!(status.success(), "{name} could not be converted ({status})");
    Ok(converted)
}
