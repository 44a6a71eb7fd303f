"""An archive's folder, staged for real from the native host."""

import dataclasses
import subprocess

from places import COMMAND, HOST, SOURCE

from release import components, llama_build, package, staging
from release.target import Target

TARGET = Target("linux-cpu")


def stage_native_host(folder):
    web_ui = dataclasses.replace(components.llama_cpp(SOURCE / "ui"), licence_file="web-ui")
    others = [components.llama_cpp(SOURCE), web_ui, *components.crates(TARGET)]
    roots = [*(HOST / name for name in package.PROGRAMS), COMMAND]
    staging.stage(folder, roots, lambda name: llama_build.find_runtime_library(TARGET, name), others)
    # A release gets this from its linker flags.
    for binary in (folder / "bin").iterdir():
        subprocess.run(["patchelf", "--force-rpath", "--set-rpath", "$ORIGIN", binary], check=True)
    return folder
