"""The folders of tools that releases are built with, against a micromamba that only notes what it is asked for."""

import os

import pytest

from harness.shell import Failure
from release import conda

MICROMAMBA = """#!/bin/sh
mkdir -p "$5/conda-meta"
echo '{}' > "$5/conda-meta/$8.json"
echo "$8" >> "$EXPERT_ARENA_CACHE/asked"
test ! -e "$EXPERT_ARENA_CACHE/offline"
"""


@pytest.fixture
def asked(tmp_path, monkeypatch):
    program = tmp_path / "micromamba"
    program.write_text(MICROMAMBA)
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("EXPERT_ARENA_CACHE", str(tmp_path))
    return lambda: (tmp_path / "asked").read_text().split()


def test_a_folder_is_made_again_only_when_its_pins_change(asked):
    for pin in ("nvcc=1", "nvcc=1", "nvcc=2"):
        prefix = conda.environment("cuda", pin)
    assert asked() == ["nvcc=1", "nvcc=2"]
    assert [record.stem for record in prefix.glob("conda-meta/*")] == ["nvcc=2"]


def test_a_folder_that_was_left_half_made_is_made_again(asked, tmp_path):
    (tmp_path / "offline").touch()
    with pytest.raises(Failure):
        conda.environment("cuda", "nvcc=1")
    (tmp_path / "offline").unlink()
    conda.environment("cuda", "nvcc=1")
    assert asked() == ["nvcc=1", "nvcc=1"]
