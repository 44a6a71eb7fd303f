"""Gathers an archive's files in a folder."""

import shutil
from collections.abc import Callable
from pathlib import Path

from harness.shell import ROOT, Failure

from . import binaries, components
from .components import Component


def built_beside(roots: list[Path], name: str) -> Path | None:
    if not binaries.is_ours(name):
        return None
    for root in roots:
        if root.with_name(name).is_file():
            return root.with_name(name)
    return None


def stage(
    folder: Path, roots: list[Path], find: Callable[[str], Path | None], others: list[Component]
) -> list[Component]:
    """Copies `roots`, and all that they import, under the names that they are imported by. Returns the SBOM's entries."""
    shutil.rmtree(folder, ignore_errors=True)
    for part in ("bin", "include"):
        (folder / part).mkdir(parents=True)
    found = list(others)
    pending = [(root.name, root) for root in roots]
    while pending:
        name, source = pending.pop()
        # Windows takes names that differ only in case for the same.
        if name.lower() in (path.name.lower() for path in (folder / "bin").iterdir()):
            continue
        shutil.copyfile(source, folder / "bin" / name)
        (folder / "bin" / name).chmod(0o755)
        if not binaries.is_ours(name):
            found.append(components.of_library(name, source))
        for needed in binaries.imports(source):
            if binaries.is_of_the_os(needed):
                continue
            path = built_beside(roots, needed) or find(needed)
            if path is None:
                raise Failure(f"{name} needs {needed}, which is nowhere to be found")
            pending.append((needed, path))
    components.write_licences(folder / "licenses", found)
    shutil.copyfile(ROOT / "LICENSE", folder / "licenses/expert-arena.txt")
    shutil.copyfile(ROOT / "include/expert_arena.h", folder / "include/expert_arena.h")
    shutil.copyfile(ROOT / "ci/release/README.md", folder / "README.md")
    return sorted(found, key=lambda component: (component.purl, component.name))
