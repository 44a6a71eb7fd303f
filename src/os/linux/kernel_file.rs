//! A file of the kernel's that is kept open, and gives fresh figures each time that it is read from its start.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;

/// Room for figures to gain digits, so that reading again does not allocate.
const SLACK_BYTES: usize = 1024;

/// One that is missing or unreadable is empty.
pub(super) struct KernelFile {
    file: Option<File>,
    text: String,
}

impl KernelFile {
    pub(super) fn open(path: &Path) -> Self {
        let mut opened = Self { file: File::open(path).ok(), text: String::new() };
        opened.read();
        opened.text.reserve(SLACK_BYTES);
        opened
    }

    pub(super) fn exists(&self) -> bool {
        self.file.is_some()
    }

    pub(super) fn read(&mut self) -> &str {
        self.text.clear();
        if let Some(file) = &mut self.file {
            let outcome = file.rewind().and_then(|()| file.read_to_string(&mut self.text));
            if outcome.is_err() {
                self.text.clear();
            }
        }
        &self.text
    }

    /// For a file that holds one number, or a word such as `max`.
    pub(super) fn number(&mut self) -> Option<u64> {
        self.read().trim().parse().ok()
    }
}

/// The sum of word number `column` over the lines that start with one of `names`.
pub(super) fn sum_of(text: &str, names: &[&str], column: usize) -> u64 {
    let value_in = |line: &str| {
        let mut words = line.split_ascii_whitespace();
        let name = words.next()?;
        if names.contains(&name) { words.nth(column - 1)?.parse::<u64>().ok() } else { None }
    };
    text.lines().filter_map(value_in).sum()
}

#[cfg(test)]
pub(super) fn tree_of(files: &[(&str, &str)]) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = root.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    root
}
