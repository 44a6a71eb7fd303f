"""Builds the host with CUDA, generates a model, checks the device tier for exactness, and races it."""

import argparse
import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from harness.model import Shape, write_model
from harness.rpc import RpcDevice
from harness.shell import Failure, Word, output, say

from . import building, trials

# 4.8 GiB of experts for a GPU, and 26 MiB for a rehearsal.
GPU_SHAPE = Shape(layers=16, experts=64, top_k=6, width=2048, expert_width=768, heads=32, kv_heads=8)
RPC_SHAPE = Shape(layers=4, experts=64, top_k=2, expert_width=128)
TRIALS: dict[str, Callable[[trials.Bench], dict[str, Any]]] = {
    "exact": trials.exact,
    "race-25": lambda bench: trials.race(bench, 25),
    "race-50": lambda bench: trials.race(bench, 50),
    "demotion": trials.demotion,
}


@contextlib.contextmanager
def rpc_device(programs: Path) -> Iterator[list[Word]]:
    with RpcDevice(building.program(programs, "ggml-rpc-server")) as device:
        yield ["--rpc", device.address]


@contextlib.contextmanager
def cuda_device(programs: Path) -> Iterator[list[Word]]:
    devices = output(building.program(programs, "llama-server"), "--list-devices")
    if "CUDA0" not in devices:
        raise Failure(f"the host finds no CUDA device; --rpc rehearses without one:\n{devices}")
    say(devices.strip())
    yield ["-dev", "CUDA0"]


def generated_model(is_rpc: bool) -> Path:
    path = building.WORK / ("rpc.gguf" if is_rpc else "gpu.gguf")
    if not path.exists():
        say(f"Generating {path}")
        partial = write_model(path.with_suffix(".partial"), RPC_SHAPE if is_rpc else GPU_SHAPE)
        partial.replace(path)
    return path


def run_step(step: str, args: argparse.Namespace) -> None:
    building.WORK.mkdir(parents=True, exist_ok=True)
    if step == "bundle":
        return building.bundle()
    if step == "build":
        return building.build(with_cuda=not args.rpc)
    model = args.model or generated_model(args.rpc)
    with (rpc_device if args.rpc else cuda_device)(args.programs) as device:
        bench = trials.Bench(
            building.program(args.programs, "llama-server"), model, device, args.rpc, args.tokens, args.rounds
        )
        record = {"device": "RPC" if args.rpc else "CUDA", "model": model.name, **TRIALS[step](bench)}
    Path(os.environ.get("OUT") or building.WORK, f"{step}.json").write_text(json.dumps(record, indent=1))


def main() -> None:
    parser = argparse.ArgumentParser(prog="ci/gpu-check", description=__doc__)
    steps = ["build", *TRIALS]
    parser.add_argument(
        "steps", nargs="*", metavar="STEP", help=f"bundle, or any of {', '.join(steps)} (default: all of those)"
    )
    parser.add_argument("--rpc", action="store_true", help="use ggml's RPC server on loopback instead of a GPU")
    parser.add_argument("--model", type=Path, help="a MoE model to use instead of a generated one")
    parser.add_argument("--programs", type=Path, default=building.PROGRAMS, help="a host that is already built")
    parser.add_argument("--tokens", type=int, default=256, help="generated for each prompt in a race")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if unknown := set(args.steps) - {"bundle", *steps}:
        parser.error(f"there is no step called {unknown.pop()}")
    args.programs = args.programs.resolve()
    pending = list(args.steps or (steps if args.programs == building.PROGRAMS else TRIALS))
    while pending:
        try:
            say(f"== {pending[0]}")
            run_step(pending[0], args)
            pending.pop(0)
        except Failure as error:
            if args.steps or not isinstance(error, building.Unfinished):
                sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
