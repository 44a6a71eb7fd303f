"""The glue's dependencies go one way. A module is a header and the source file of the same name."""

import graphlib
import re
from pathlib import PurePosixPath

from places import ROOT

GLUE = ROOT / "src/host"
# A folder may include its own headers, and those of the folders before it.
FOLDERS = [
    "engine.h",
    "rpc",
    "base",
    "link",
    "compute",
    "device",
    "load",
    "prompt",
    "hooks",
    "store",
    "server",
    "worker",
]
# These are compiled into parts of llama.cpp that cannot link to libllama, or are the server's own.
OTHER_ENTRY_POINTS = {
    "compute/cpu-ops.h",
    "compute/scheduler.h",
    "rpc/connection.h",
    "rpc/held-graphs.h",
    "rpc/socket-options.h",
    "rpc/visit.h",
    "server/draft-steering.h",
    "server/http-endpoints.h",
    "server/late-drafter.h",
    "server/lone-prompt.h",
    "server/planner.h",
    "server/prompt-keeper.h",
    "server/saved-states.h",
    "server/server-start.h",
    "server/signal-relay.h",
    "server/stop-notice.h",
    "server/turns.h",
}


def glue_files():
    paths = [path for path in GLUE.rglob("*") if path.suffix in (".h", ".cpp")]
    assert paths
    return {PurePosixPath(path.relative_to(GLUE).as_posix()) for path in paths}


def glue_includes(file):
    """The glue's own headers that `file` includes, whether it names them from the top or from its own folder."""
    found = set()
    for name in re.findall(r'#\s*include "([^"]+)"', (GLUE / file).read_text()):
        for folder in (GLUE, GLUE / file.parent):
            header = (folder / name).resolve()
            if header.is_file() and header.is_relative_to(GLUE):
                found.add(PurePosixPath(header.relative_to(GLUE).as_posix()))
    return found


def test_no_module_depends_on_itself_through_others():
    graph = graphlib.TopologicalSorter()
    for file in glue_files():
        module = file.with_suffix("")
        needed = {header.with_suffix("") for header in glue_includes(file)}
        graph.add(module, *(needed - {module}))
    # A cycle raises an error that lists its members.
    assert list(graph.static_order())


def test_folders_depend_only_on_those_before_them():
    for file in glue_files():
        for header in glue_includes(file):
            assert FOLDERS.index(header.parts[0]) <= FOLDERS.index(file.parts[0]), f"{file} includes {header}"


def test_each_source_file_implements_the_header_of_its_name():
    for file in glue_files():
        if file.suffix == ".cpp" and file.stem != "main":
            assert file.with_suffix(".h") in glue_includes(file), file


def test_upstream_reaches_only_entry_points():
    """Otherwise a change inside the glue would recompile upstream's files."""
    series = "".join(patch.read_text() for patch in (ROOT / "patches").glob("*.patch"))
    headers = set(re.findall(r'#include "[./]+expert-cache/([^"]+)"', series))
    assert headers
    while headers:
        header = headers.pop()
        assert header.startswith("hooks/") or header in OTHER_ENTRY_POINTS
        headers |= {str(included) for included in glue_includes(PurePosixPath(header))}
