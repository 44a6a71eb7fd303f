//! The flags that keep a host from reading every expert as it starts. Their names differ between versions and programs.

use std::ffi::OsString;

/// One decision, which is left alone if the user has made it.
struct Choice {
    /// Flags and variables with which a user makes it.
    settled_by: &'static [&'static str],
    /// A flag in the host's help, and what to add if it is there. The first that is found counts.
    ways: &'static [(&'static str, &'static [&'static str])],
}

const CHOICES: [Choice; 2] = [
    // A mapped model is read whole. Direct reads also keep the OS from reading ahead into the experts.
    Choice {
        settled_by: &[
            "-lm",
            "--load-mode",
            "--mmap",
            "--no-mmap",
            "-mmp",
            "-dio",
            "--direct-io",
            "-ndio",
            "--no-direct-io",
            "LLAMA_ARG_LOAD_MODE",
            "LLAMA_ARG_MMAP",
            "LLAMA_ARG_NO_MMAP",
            "LLAMA_ARG_DIO",
        ],
        ways: &[
            ("--load-mode", &["--load-mode", "dio"]),
            ("--no-direct-io", &["--no-mmap", "--direct-io"]),
            ("--no-mmap", &["--no-mmap"]),
            ("-mmp", &["-mmp", "0"]),
        ],
    },
    // Older hosts warm up by routing to every expert. llama-bench, which has --repetitions, makes an ordinary run.
    Choice {
        settled_by: &["--warmup", "--no-warmup"],
        ways: &[("--repetitions", &[]), ("--no-warmup", &["--no-warmup"])],
    },
];

pub(super) fn is_given(arguments: &[OsString], name: &str) -> bool {
    let is_typed = arguments.iter().any(|word| word.to_string_lossy().replace('_', "-") == name);
    is_typed || std::env::var_os(name).is_some()
}

pub(super) fn for_host(help: &str, arguments: &[OsString]) -> Vec<&'static str> {
    let has = |flag: &str| help.split([' ', ',', '\r', '\n']).any(|word| word == flag);
    let open = CHOICES.iter().filter(|choice| !choice.settled_by.iter().any(|name| is_given(arguments, name)));
    let found = open.filter_map(|choice| choice.ways.iter().find(|(flag, _)| has(flag)));
    found.flat_map(|(_, words)| words.iter().copied()).collect()
}
