"""disk, clean and completions."""

import subprocess

from command import command, complaint, report


def fill(cache):
    for size, path in enumerate(["builds/1/a.o", "host/bin/llama-server", "profiles/1.json", "records/1.json"], 1):
        (cache / path).parent.mkdir(parents=True)
        (cache / path).write_bytes(bytes(size))
    return {"EXPERT_ARENA_CACHE": str(cache)}


def kept(variables):
    return {item["kind"]: item["bytes"] for item in report("disk", **variables)["items"]}


def test_clean_removes_the_kinds_that_it_is_given(tmp_path):
    variables = fill(tmp_path / "cache")
    (tmp_path / "model.gguf").write_text("keep")
    (tmp_path / "cache/builds/link").symlink_to(tmp_path)
    assert kept(variables) == {"builds": 1, "programs": 2, "profiles": 3, "records": 4}
    assert "KIND" in complaint("clean", **variables)
    command("clean", "Builds", "records", **variables)
    assert kept(variables) == {"programs": 2, "profiles": 3}
    command("clean", "--all", **variables)
    assert kept(variables) == {} and (tmp_path / "model.gguf").exists()


def test_clean_leaves_a_folder_that_is_not_ours_alone(tmp_path):
    variables = fill(tmp_path)
    (tmp_path / "thesis.txt").write_text("mine")
    assert "thesis.txt" in complaint("clean", "--all", **variables)
    assert len(kept(variables)) == 4


def test_bash_completes_commands_and_flags():
    def completions(*words):
        line = " ".join(words)
        ask = f"COMP_WORDS=({line}); COMP_CWORD={len(words) - 1}; _expert__arena expert-arena {words[-1]} {words[-2]}"
        script = f'{command("completions", "bash").stdout}\n{ask}\necho "${{COMPREPLY[@]}}"'
        return subprocess.run(["bash"], input=script, check=True, capture_output=True, text=True).stdout.split()

    assert completions("expert-arena", "ru") == ["run"]
    assert completions("expert-arena", "pl") == ["plan"]
    assert completions("expert-arena", "doctor", "--st") == ["--strict"]
