//! Builds the C example against the header and the shared library, and runs it.
#![cfg(unix)]

#[path = "../support/c_compiler.rs"]
mod c_compiler;

use std::path::Path;

#[test]
fn the_example_runs_with_no_llama_cpp() {
    let scratch = tempfile::tempdir().unwrap();
    let program = scratch.path().join("example");
    let mut example = c_compiler::build(Path::new("tests/abi/example.c"), Path::new("include"), &program);

    let output = example.arg(scratch.path().join("toy model.bin")).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(text.starts_with("2400 parts checked\nL2 hit rate "), "{text}");
}
