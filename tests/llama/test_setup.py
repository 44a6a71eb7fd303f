"""`expert-arena setup` and the patch series, short of a second full build."""

import shutil
import subprocess

import pytest
from command import command
from places import MAINTAIN, ROOT, SOURCE


def patched_paths():
    lines = (line for patch in (ROOT / "patches").glob("*.patch") for line in patch.read_text().splitlines())
    return [line.removeprefix("--- a/") for line in lines if line.startswith("--- a/")]


def small_checkout(folder):
    for path in ["src/llama.cpp", *patched_paths()]:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(SOURCE / path, folder / path)
    return folder


def test_the_series_only_adds_lines_outside_the_draft_loop():
    for patch in (ROOT / "patches").glob("*.patch"):
        removed = [line for line in patch.read_text().splitlines() if line.startswith("-") and line[:4] != "--- "]
        assert all("draft" in line for line in removed)


def test_a_patch_that_no_longer_applies_says_where(tmp_path):
    adapter = small_checkout(tmp_path / "own") / "src/llama-adapter.cpp"
    adapter.write_text(adapter.read_text().replace("model_tensor->buffer", "base->buffer"))
    done = command("setup", "--source", tmp_path / "own", "--prefix", tmp_path / "prefix")
    assert done.returncode == 1
    assert all(words in done.stderr for words in ("0002-loader.patch", str(adapter), "hunk 2", "model_tensor->buffer"))


def test_a_source_that_is_not_llama_cpp(tmp_path):
    assert "is not a llama.cpp checkout" in command("setup", "--source", tmp_path, "--prefix", tmp_path).stderr


@pytest.mark.full
def test_refreshing_keeps_a_fresh_series_and_follows_an_edit(tmp_path):
    upstream, checkout = small_checkout(tmp_path / "own"), tmp_path / "checkout"
    shutil.copytree(ROOT / "patches", checkout / "patches")
    refresh = [MAINTAIN, "refresh-patches", "--checkout", checkout, "--source", upstream]
    subprocess.run(refresh, check=True)
    for patch in (ROOT / "patches").glob("*.patch"):
        assert (checkout / "patches" / patch.name).read_text() == patch.read_text()
    with (checkout / "vendor/llama.cpp/src/llama.cpp").open("a") as file:
        file.write("// edited\n")
    subprocess.run(refresh, check=True)
    assert "+// edited" in max((checkout / "patches").glob("*.patch")).read_text()
