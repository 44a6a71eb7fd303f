//! The flags that keep a host from reading every expert as it starts. Their names differ between versions and programs.

use std::ffi::OsString;

use expert_arena::internal::gguf::Gguf;
use expert_arena::internal::is_in_page_cache;

/// One decision, which is left alone if the user has made it.
struct Choice {
    /// Flags and variables with which a user makes it.
    settled_by: &'static [&'static str],
    /// A flag in the host's help, and what to add if it is there. The first that is found counts.
    ways: &'static [(&'static str, &'static [&'static str])],
}

/// A mapped model is read whole. Direct reads also keep the OS from reading ahead into the experts.
const LOAD_FROM_DISK: Choice = Choice {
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
};

/// Direct reads would fetch the dense weights from the disk again.
const LOAD_FROM_PAGE_CACHE: Choice = Choice {
    ways: &[
        ("--load-mode", &["--load-mode", "none"]),
        ("--no-direct-io", &["--no-mmap", "--no-direct-io"]),
        ("--no-mmap", &["--no-mmap"]),
        ("-mmp", &["-mmp", "0"]),
    ],
    ..LOAD_FROM_DISK
};

/// Older hosts warm up by routing to every expert. llama-bench, which has --repetitions, makes an ordinary run.
const NO_WARM_UP: Choice = Choice {
    settled_by: &["--warmup", "--no-warmup"],
    ways: &[("--repetitions", &[]), ("--no-warmup", &["--no-warmup"])],
};

fn is_model_in_page_cache(arguments: &[OsString]) -> bool {
    let typed = arguments.windows(2).rfind(|pair| pair[0] == "-m" || pair[0] == "--model");
    let path = typed.map(|pair| pair[1].clone()).or_else(|| std::env::var_os("LLAMA_ARG_MODEL"));
    let model = path.and_then(|path| Gguf::read_headers(path.as_ref()).ok());
    model.is_some_and(|model| model.paths.iter().all(|path| is_in_page_cache(path)))
}

pub(super) fn is_given(arguments: &[OsString], name: &str) -> bool {
    let is_typed = arguments.iter().any(|word| word.to_string_lossy().replace('_', "-") == name);
    is_typed || std::env::var_os(name).is_some()
}

pub(super) fn for_host(help: &str, arguments: &[OsString]) -> Vec<&'static str> {
    let has = |flag: &str| help.split([' ', ',', '\r', '\n']).any(|word| word == flag);
    let loading = if is_model_in_page_cache(arguments) { LOAD_FROM_PAGE_CACHE } else { LOAD_FROM_DISK };
    let choices = [loading, NO_WARM_UP];
    let open = choices.iter().filter(|choice| !choice.settled_by.iter().any(|name| is_given(arguments, name)));
    let found = open.filter_map(|choice| choice.ways.iter().find(|(flag, _)| has(flag)));
    found.flat_map(|(_, words)| words.iter().copied()).collect()
}
