"""disk, clean and completions."""

import subprocess

import pytest
from command import command, complaint, report
from serving import cached


def fill(cache):
    """As the release before folders were marked left it."""
    paths = ["builds/0123abcd/a.o", "host/bin/llama-server", "profiles/0123abcd.json", "records/1767139200000.json"]
    for size, path in enumerate(paths, 1):
        (cache / path).parent.mkdir(parents=True)
        (cache / path).write_bytes(bytes(size))
    return {"EXPERT_ARENA_CACHE": str(cache)}


def kept(variables):
    return {item["kind"]: item["bytes"] for item in report("disk", **variables)["items"]}


def test_clean_removes_the_kinds_that_it_is_given(tmp_path):
    variables = fill(tmp_path / "cache")
    (tmp_path / "model.gguf").write_text("keep")
    (tmp_path / "cache/builds/0123abcd/link").symlink_to(tmp_path)
    assert kept(variables) == {"builds": 1, "programs": 2, "profiles": 3, "records": 4}
    assert "KIND" in complaint("clean", **variables)
    command("clean", "Builds", "records", **variables)
    assert kept(variables) == {"programs": 2, "profiles": 3}
    command("clean", "--all", **variables)
    assert kept(variables) == {} and (tmp_path / "model.gguf").exists()


@pytest.mark.parametrize("beside", ["README.md", ".git", None])
def test_clean_removes_only_the_folders_that_we_made(tiny, tmp_path, beside):
    cache = tmp_path / "expert-arena"
    mine = [cache / "python/mine.py", cache / "records/notes.json", *([cache / beside] if beside else [])]
    for path in mine:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    variables = {"EXPERT_ARENA_CACHE": str(cache)}
    with cached(tiny, 5, env=variables) as server:
        server.complete([5], 2)
    assert "profiles" in kept(variables)
    assert str(cache / "python") in complaint("clean", "--all", **variables)
    assert all(path.exists() for path in mine) and not (cache / "profiles").exists()


def test_bash_completes_commands_and_flags():
    def completions(*words):
        line = " ".join(words)
        ask = f"COMP_WORDS=({line}); COMP_CWORD={len(words) - 1}; _expert__arena expert-arena {words[-1]} {words[-2]}"
        script = f'{command("completions", "bash").stdout}\n{ask}\necho "${{COMPREPLY[@]}}"'
        return subprocess.run(["bash"], input=script, check=True, capture_output=True, text=True).stdout.split()

    assert completions("expert-arena", "ru") == ["run"]
    assert completions("expert-arena", "pl") == ["plan"]
    assert completions("expert-arena", "doctor", "--st") == ["--strict"]
