"""Download one GGUF of a repository, with all its shards, and print its path. Print nothing if granite.py must convert it."""

import json
import re
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download, list_repo_files

PREFERRED = ["Q4_K_M", "MXFP4", "Q8_0"]
SHARD = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")


def choose(models: list[str], quant: str) -> str:
    for wanted in [quant] if quant else PREFERRED:
        ending = re.compile(rf"(^|[-_./]){re.escape(wanted)}\.gguf$", re.IGNORECASE)
        if matches := [model for model in models if ending.search(model)]:
            return min(matches, key=len)
    if len(models) == 1 and not quant:
        return models[0]
    raise SystemExit(f"Add :QUANT to the name, with the ending of one of these: {', '.join(models)}")


def fetch(repository: str, quant: str) -> None:
    names = list_repo_files(repository)
    files = sorted(name for name in names if name.endswith(".gguf") and not re.search("mmproj|imatrix", name))
    if files:
        model = choose(sorted({SHARD.sub("", name) for name in files}), quant)
        shards = [hf_hub_download(repository, name) for name in files if SHARD.sub("", name) == model]
        print(shards[0])
        return
    config = json.loads(Path(hf_hub_download(repository, "config.json")).read_bytes()) if "config.json" in names else {}
    if (
        config.get("model_type") != "granitemoe"
        or "model.safetensors" not in names
        or quant.upper() not in ("", "Q8_0")
    ):
        raise SystemExit(f"{repository} has no GGUF files. Look for a repository whose name ends in -GGUF.")


if __name__ == "__main__":
    try:
        fetch(*sys.argv[1:3])
    # The hub's errors come from whichever HTTP library it was built on.
    except Exception as error:
        raise SystemExit(str(error)) from error
