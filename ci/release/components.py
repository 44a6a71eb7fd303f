"""Other people's work in an archive: for its SBOM and its licences folder."""

import json
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from harness.shell import ROOT, Failure, output

from . import conda, nvidia
from .target import Target, pin


@dataclass(frozen=True)
class Component:
    name: str
    version: str
    licence: str
    purl: str
    licence_file: str
    texts: tuple[str, ...]


def read(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace")


def licence_texts(folder: Path, pattern: str = "*") -> tuple[str, ...]:
    is_licence = re.compile(r"(licen[sc]e|copying|notice)(?!.*\.(cmake|rtf|docx)$)", re.IGNORECASE)
    return tuple(read(path) for path in sorted(folder.glob(pattern)) if is_licence.match(path.name) and path.is_file())


def llama_cpp(source: Path) -> Component:
    commit = pin()["commit"]
    return Component(
        "llama.cpp",
        commit,
        "MIT",
        f"pkg:github/ggml-org/llama.cpp@{commit}",
        "llama.cpp",
        licence_texts(source, "**/*"),
    )


def crates(target: Target) -> list[Component]:
    """Those that are linked in: no build or development dependencies."""
    command = ["cargo", "metadata", "--locked", "--format-version", "1", "--filter-platform", target.triple]
    metadata = json.loads(subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout)
    nodes = {node["id"]: node for node in metadata["resolve"]["nodes"]}
    linked = set()
    pending = [metadata["resolve"]["root"]]
    while pending:
        for needed in nodes[pending.pop()]["deps"]:
            if needed["pkg"] not in linked and any(use["kind"] is None for use in needed["dep_kinds"]):
                linked.add(needed["pkg"])
                pending.append(needed["pkg"])
    found = []
    for crate in metadata["packages"]:
        if crate["id"] not in linked:
            continue
        purl = f"pkg:cargo/{crate['name']}@{crate['version']}"
        licence = crate["license"] or "see its text"
        texts = licence_texts(Path(crate["manifest_path"]).parent)
        found.append(Component(crate["name"], crate["version"], licence, purl, "rust-crates", texts))
    return found


def of_library(name: str, path: Path) -> Component:
    """A run-time library that was copied from `path`. Its licence file is named after it."""
    path = path.resolve()
    package = conda.owner(path)
    if package:
        texts = licence_texts(Path(package["extracted_package_dir"]), "info/licenses/*")
        purl = f"pkg:conda/{package['name']}@{package['version']}"
        return Component(name, package["version"], package["license"], purl, name, texts)
    if wheel := nvidia.owner(path):
        texts = licence_texts(nvidia.folder(), f"{wheel.name.replace('-', '_')}-*.dist-info/**/*")
        return Component(name, wheel.version, "see its text", f"pkg:pypi/{wheel.name}@{wheel.version}", name, texts)
    try:
        # With a merged /usr, the package may know the file by either name.
        owner = output("dpkg-query", "--search", f"*{str(path).removeprefix('/usr')}").split(":")[0]
    except Failure as error:
        raise Failure(f"{path} is from no package, so its licence is not known") from error
    version = output("dpkg-query", "--show", "--showformat=${Version}", owner)
    notice = read(Path("/usr/share/doc", owner, "copyright"))
    cited = sorted({Path(cited) for cited in re.findall(r"/usr/share/common-licenses/[\w.-]*\w", notice)})
    texts = (notice, *(read(text) for text in cited if text.is_file()))
    return Component(name, version, "see its text", f"pkg:deb/debian/{owner}@{version}", name, texts)


def write_licences(folder: Path, components: list[Component]) -> None:
    """Each distinct text stands once, under the names of all that use it."""
    folder.mkdir(exist_ok=True)
    files: dict[str, dict[str, list[str]]] = {}
    for component in sorted(components, key=lambda component: component.purl):
        users_by_text = files.setdefault(component.licence_file, {})
        for text in component.texts or (f"Licence: {component.licence}",):
            users_by_text.setdefault(text, []).append(f"{component.name} {component.version}")
    for name, users_by_text in files.items():
        sections = (f"== {', '.join(users)} ==\n\n{text}\n" for text, users in users_by_text.items())
        (folder / f"{name}.txt").write_text("\n".join(sections), encoding="utf-8", newline="\n")
