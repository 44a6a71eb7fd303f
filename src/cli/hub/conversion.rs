//! A repository with no GGUF, such as the demo's, is converted if it holds a Granite MoE checkpoint.

use std::io::BufReader;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::client::Repository;
use super::download::download;
use super::ledger;
use super::name::Name;
use crate::cache_dir::converted_models;
use crate::llama_build::pin::Pin;
use crate::lock::lock;
use crate::python::{self, Python};

const CHECKPOINT: [&str; 4] = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"];

fn path_of(name: &Name) -> Result<PathBuf> {
    Ok(converted_models()?.join(format!("{}-Q8_0.gguf", name.repository)))
}

fn allows_q8_0(name: &Name) -> bool {
    name.quantisation.as_ref().is_none_or(|tag| tag.eq_ignore_ascii_case("Q8_0"))
}

pub(super) fn find(name: &Name) -> Result<Option<PathBuf>> {
    Ok(Some(path_of(name)?).filter(|path| path.is_file() && allows_q8_0(name)))
}

pub(crate) fn check_python() -> Result<()> {
    python::require_minor_version(10, "Converting the model")
}

pub(super) fn is_possible(repository: &Repository, name: &Name) -> Result<bool> {
    if !allows_q8_0(name) || CHECKPOINT.iter().any(|path| repository.file(path).is_err()) {
        return Ok(false);
    }
    let file = repository.file(CHECKPOINT[0])?;
    let config: serde_json::Value = serde_json::from_reader(BufReader::new(repository.read(file, 0..file.size)))?;
    Ok(config["model_type"] == "granitemoe")
}

pub(super) fn convert(repository: &Repository, name: &Name) -> Result<PathBuf> {
    let _lock = lock(&converted_models()?)?;
    if let Some(converted) = find(name)? {
        return Ok(converted);
    }
    check_python()?;
    eprintln!("{} has no GGUF, so its checkpoint is converted to Q8_0", name.repository);
    let python = Python::prepare()?;
    python.install("the packages that convert it", include_str!("../convert/requirements.txt").lines())?;
    let checkpoint = download(repository, &CHECKPOINT.map(String::from))?;
    let converted = path_of(name)?;
    std::fs::create_dir_all(converted.with_file_name(""))?;

    let mut command = python.command();
    command.args(["-c", include_str!("../convert/granite.py"), &name.repository]).arg(checkpoint).arg(&converted);
    command.env("PYTHONUTF8", "1").env("PYTHONPATH", Pin::carried()?.tree()?.join("gguf-py"));
    // From the models folder, so that nothing in the user's own can shadow an import.
    let status = command.current_dir(converted_models()?).stdout(std::io::stderr()).status()?;
    ensure!(status.success(), "{name} could not be converted ({status})");
    ledger::add(&converted)?;
    Ok(converted)
}
