//! Builds C programs against the shared library under test.

use std::path::Path;
use std::process::Command;

/// Compiles `source` to `program`, with the `expert_arena.h` in `include`, and returns a command that runs it.
pub(crate) fn build(source: &Path, include: &Path, program: &Path) -> Command {
    let target = env!("EXPERT_ARENA_TARGET");
    let test_program = std::env::current_exe().unwrap();
    let libraries = test_program.parent().unwrap();

    let mut settings = cc::Build::new();
    settings.target(target).host(target).opt_level(1).debug(false).cargo_metadata(false);
    settings.std("c99").flag("-pedantic").warnings_into_errors(true).include(include);

    let mut compile = settings.get_compiler().to_command();
    compile.arg(source).arg("-o").arg(program);
    compile.arg("-L").arg(libraries).arg("-lexpert_arena").arg(format!("-Wl,-rpath,{}", libraries.display()));
    let status = compile.status().unwrap();
    assert!(status.success(), "{} does not build", source.display());

    // Cargo's search path may lead to an older build of the library.
    let mut run = Command::new(program);
    run.env_remove("LD_LIBRARY_PATH");
    run
}
