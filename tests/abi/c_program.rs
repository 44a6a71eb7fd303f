//! Builds the C example against the header and the shared library, and runs it.
#![cfg(unix)]

use std::process::Command;

#[test]
fn the_example_runs_with_no_llama_cpp() {
    let (scratch, target) = (tempfile::tempdir().unwrap(), env!("EXPERT_ARENA_TARGET"));
    let program = scratch.path().join("example");
    let libraries = std::env::current_exe().unwrap().parent().unwrap().to_owned();
    let mut build = cc::Build::new();
    build
        .target(target)
        .host(target)
        .opt_level(1)
        .debug(false)
        .cargo_metadata(false)
        .std("c99")
        .warnings_into_errors(true);
    let mut compile = build.flag("-pedantic").include("include").get_compiler().to_command();
    compile.arg("tests/abi/example.c").arg("-o").arg(&program).arg("-L").arg(&libraries).arg("-lexpert_arena");
    assert!(compile.arg(format!("-Wl,-rpath,{}", libraries.display())).status().unwrap().success());

    let output =
        Command::new(program).arg(scratch.path().join("toy model.bin")).env_remove("LD_LIBRARY_PATH").output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(text.starts_with("2400 parts checked\nL2 hit rate "), "{text}");
}
