//! The parsers of flags' values. Sizes, ages and paths are in `typed`, as the command has those too.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::chosen::KernelChoice;
use crate::tier::ssd::MAX_SSD_DIRECTORIES;
use crate::{os, typed};

const MAX_SECONDS: u32 = 86_400;
const MAX_SLOTS: u32 = 1 << 20;

/// Stricter than llama.cpp's own integer flags, which would take "5m" for 5.
fn whole_number(text: &str, unit: &str, most: u32) -> Result<u32> {
    let number = text.trim().parse().ok().filter(|number| (1..=most).contains(number));
    number.with_context(|| format!("expected a whole number of {unit} from 1 to {most}, got {text:?}"))
}

pub(super) fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::from_secs(whole_number(text, "seconds", MAX_SECONDS)?.into()))
}

pub(super) fn slots(text: &str) -> Result<u32> {
    whole_number(text, "slots", MAX_SLOTS)
}

pub(super) fn is_first_of(text: &str, [first, second]: [&str; 2]) -> Result<bool> {
    let word = text.trim().to_lowercase();
    ensure!(word == first || word == second, "expected {first} or {second}, got {text:?}");
    Ok(word == first)
}

pub(super) fn is_on(text: &str) -> Result<bool> {
    is_first_of(text, ["on", "off"])
}

pub(super) fn kernel(text: &str) -> Result<KernelChoice> {
    let found = KernelChoice::ALL.into_iter().find(|choice| text.trim().eq_ignore_ascii_case(choice.name()));
    let names = KernelChoice::ALL.map(KernelChoice::name).join(", ");
    found.with_context(|| format!("unknown kernel {text:?}: expected one of {names}"))
}

pub(super) fn path(bytes: &[u8]) -> Result<PathBuf> {
    Ok(typed::path(&os::path_from(bytes).context("the path is not UTF-8")?))
}

pub(super) fn directory(bytes: &[u8]) -> Result<PathBuf> {
    ensure!(!bytes.is_empty(), "expected a directory");
    path(bytes)
}

pub(super) fn directories(lines: &[u8]) -> Result<Vec<PathBuf>> {
    let lines = lines.split(|&byte| byte == b'\n');
    let count = lines.clone().count();
    ensure!(count <= MAX_SSD_DIRECTORIES, "it was given {count} directories: the limit is {MAX_SSD_DIRECTORIES}");
    lines.map(directory).collect()
}

pub(super) fn loopback(text: &str) -> Result<SocketAddr> {
    let text = text.trim();
    let address = match text.trim_start_matches("localhost:").parse::<u16>() {
        Ok(port) => SocketAddr::from((Ipv4Addr::LOCALHOST, port)),
        Err(_) => text.parse().ok().with_context(|| format!("expected PORT or ADDRESS:PORT, got {text:?}"))?,
    };
    ensure!(address.ip().is_loopback(), "{address} is not a loopback address, and this server has no key");
    ensure!(address.port() != 0, "expected a port from 1 to 65535");
    Ok(address)
}
