"""Where `ci/test` has put the hosts, the pinned source and the real model."""

import json
import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("EXPERT_ARENA_CACHE") or Path.home() / ".cache/expert-arena")
HOST = Path(os.environ.get("EXPERT_ARENA_HOST") or CACHE / "test/host/bin")
STOCK = Path(os.environ.get("EXPERT_ARENA_STOCK") or CACHE / "test/stock/bin")
COMMAND = ROOT / "target/release/expert-arena"
MAINTAIN = ROOT / "target/release/examples/maintain"
SOURCE = CACHE / "sources" / json.loads((ROOT / "vendor/pin.json").read_text())["commit"]
GRANITE = CACHE / "models/ibm-granite/granite-3.1-1b-a400m-instruct-Q8_0.gguf"
SHARED = ROOT.parent / "shared"

sys.path.append(str(SOURCE / "gguf-py"))
