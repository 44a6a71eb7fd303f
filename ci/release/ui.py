"""llama.cpp's Web UI, built from the pinned source once for all targets."""

import json
import os
import shutil
from pathlib import Path

from harness.shell import Failure, output, run

from . import conda
from .components import Component, licence_texts
from .target import cache, pin

APP = "ui/apps/chat"


def node() -> Path:
    return conda.environment("node-24", "nodejs=24") / "bin"


def version() -> str:
    return output(node() / "node", "--version").strip()


def build(source: Path) -> Path:
    """Puts the assets where llama.cpp's build will find them. Returns the folder that they were built in."""
    commit = pin()["commit"]
    folder = cache() / "packages" / f"ui-{commit[:12]}"
    if not (folder / "built").exists():
        settings = {"UI_SOURCE_DIR": source / APP, "UI_BINARY_DIR": folder, "LLAMA_SOURCE_DIR": source}
        flags = [f"-D{name}={path.as_posix()}" for name, path in settings.items()]
        flags += ["-DBUILD_UI=ON", "-DHF_ENABLED=OFF", f"-DHF_VERSION={commit[:12]}"]
        path = {"PATH": f"{node()}{os.pathsep}{os.environ['PATH']}"}
        run("cmake", *flags, "-P", source / "scripts/ui-assets.cmake", extra_env=path)
        if not (folder / "dist/index.html").exists():
            raise Failure("npm did not build the Web UI: see its output above")
        (folder / "built").touch()
    shutil.copytree(folder / "dist", source / APP / "dist", dirs_exist_ok=True)
    return folder


def components(folder: Path) -> list[Component]:
    """Every installed package. The bundler takes code from development dependencies too, so none is left out."""
    app = folder / "ui-src/apps/chat"
    found = {}
    for path, entry in json.loads((app / "package-lock.json").read_text(encoding="utf-8"))["packages"].items():
        if "node_modules/" in path and "version" in entry and (app / path).is_dir():
            name = path.rpartition("node_modules/")[2]
            purl = f"pkg:npm/{name.replace('@', '%40')}@{entry['version']}"
            licence = str(entry.get("license", "see its text"))
            found[purl] = Component(name, entry["version"], licence, purl, "web-ui", licence_texts(app / path))
    return list(found.values())
