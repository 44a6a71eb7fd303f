"""What the command says of its own build, and what that build depends on."""

import json
import os
import re
import shutil
import subprocess

import pytest
from command import command
from places import COMMAND, ROOT


def test_help_lists_only_what_users_run():
    listed = re.findall(r"^  ([a-z][\w-]+) ", command("--help").stdout, re.MULTILINE)
    assert (
        " ".join(sorted(listed))
        == "bench cache clean completions demo disk doctor help plan profile repack replay run serve setup verify worker"
    )
    for maintainers in ("refresh-patches", "seal", "write-source"):
        assert "unrecognized subcommand" in command(maintainers, "--help").stderr


def test_the_version_names_the_commit():
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True).strip()
    expected = rf"expert-arena \S+\+[0-9a-f]{{8}} \(ABI \d+\), commit {head}(-dirty)?\n"
    assert re.fullmatch(expected, command("--version").stdout)


@pytest.fixture
def sources(tmp_path):
    """A copy of the package, within a repository that is not its own."""
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    copy = tmp_path / "package"
    for folder in ("src", "include", "patches"):
        shutil.copytree(ROOT / folder, copy / folder)
    (copy / "vendor").mkdir()
    for file in ("Cargo.toml", "Cargo.lock", "build.rs", "vendor/pin.json"):
        shutil.copyfile(ROOT / file, copy / file)
    return copy


def told_to_cargo(sources):
    """What the command's own build script prints when it runs on `sources`."""
    script = max(COMMAND.parent.glob("build/expert-arena-*/build-script-build"), key=os.path.getmtime)
    variables = {"OUT_DIR": sources.parent, "CARGO_PKG_VERSION": "1.0.0", "TARGET": "-", "CARGO_CFG_TARGET_OS": "-"}
    return subprocess.check_output([script], cwd=sources, env=variables, text=True)


def build_id(sources):
    return re.search("EXPERT_ARENA_BUILD_ID=(.+)", told_to_cargo(sources))[1]


@pytest.mark.parametrize(
    "pattern, is_another_version",
    [
        ("src/cli/main.rs", False),
        ("src/lib.rs", True),
        ("include/*.h", True),
        ("patches/*.patch", True),
        ("src/host/**/*.cpp", True),
        ("vendor/pin.json", True),
    ],
)
def test_the_build_id_covers_the_library_and_the_host_alone(sources, pattern, is_another_version):
    before = build_id(sources)
    changed = min(sources.glob(pattern))
    changed.write_text(changed.read_text() + "\n")
    assert (build_id(sources) != before) == is_another_version
    watched = [sources / path for path in re.findall("rerun-if-changed=(.+)", told_to_cargo(sources))]
    assert any(changed.is_relative_to(path) for path in watched) == is_another_version


def test_the_commit_is_never_that_of_an_enclosing_repository(sources):
    asks_git = "cargo::rustc-cfg=own_repository"
    before = build_id(sources)
    assert asks_git not in told_to_cargo(sources)
    subprocess.run(["git", "init", "--quiet", sources], check=True)
    assert asks_git in told_to_cargo(sources)
    note = {"git": {"sha1": "ab12"}}
    (sources / ".cargo_vcs_info.json").write_text(json.dumps(note, indent=2))
    told = told_to_cargo(sources)
    assert asks_git not in told and json.loads(re.search("EXPERT_ARENA_VCS_INFO=(.+)", told)[1]) == note
    assert build_id(sources) == before
