"""Builds llama.cpp with CUDA, generates a model, checks the device tier for exactness, and races it."""

import argparse
import contextlib
import json
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from harness.model import Shape, write_model
from harness.rpc import RpcDevice
from harness.shell import Failure, Word, output, say

from . import building, threads, trials

# 4.8 GiB of experts for a GPU, and 26 MiB for a rehearsal.
GPU_SHAPE = Shape(layers=16, experts=64, top_k=6, width=2048, expert_width=768, heads=32, kv_heads=8)
RPC_SHAPE = Shape(layers=4, experts=64, top_k=2, expert_width=128)
TRIALS: dict[str, Callable[[trials.Bench], trials.Result]] = {
    "exact": trials.exact,
    "batches": trials.batches,
    "race-25": lambda bench: trials.race(bench, 25),
    "race-50": lambda bench: trials.race(bench, 50),
    "demotion": trials.demotion,
    "threads": threads.scale,
}


@contextlib.contextmanager
def rpc_device(programs: Path) -> Iterator[list[Word]]:
    with RpcDevice(building.program(programs, "ggml-rpc-server")) as device:
        yield ["--rpc", device.address]


@contextlib.contextmanager
def cuda_device(programs: Path) -> Iterator[list[Word]]:
    devices = output(building.program(programs, "llama-server"), "--list-devices")
    if "CUDA0" not in devices:
        raise Failure(f"llama-server finds no CUDA device; --rpc rehearses without one:\n{devices}")
    say(devices.strip())
    yield ["-dev", "CUDA0"]


def generated_model(is_rpc: bool) -> Path:
    path = building.WORK / ("rpc.gguf" if is_rpc else "gpu.gguf")
    if not path.exists():
        say(f"Generating {path}")
        partial = write_model(path.with_suffix(".partial"), RPC_SHAPE if is_rpc else GPU_SHAPE)
        partial.replace(path)
    return path


def run_trial(name: str, args: argparse.Namespace) -> list[str]:
    """Writes its record, and returns its problems."""
    model = args.model or generated_model(args.rpc)
    server = building.program(args.programs, "llama-server")
    open_device = rpc_device if args.rpc else cuda_device
    with open_device(args.programs) as device:
        result = TRIALS[name](trials.Bench(server, model, device, args.rpc, args.tokens, args.rounds))
    record = {
        "device": "RPC" if args.rpc else "CUDA",
        "model": model.name,
        **result.record,
        "problems": result.problems,
    }
    folder = Path(os.environ.get("OUT") or building.WORK)
    (folder / f"{name}.json").write_text(json.dumps(record, indent=1))
    return [f"{name}: {problem}" for problem in result.problems]


def build(args: argparse.Namespace) -> None:
    """A build that was asked for by name stops at its time limit. Any other carries on."""
    while True:
        try:
            building.build(building.Backend.RPC if args.rpc else building.Backend.CUDA)
            return
        except building.Unfinished:
            if args.steps:
                raise


def run_steps(args: argparse.Namespace) -> list[str]:
    """A trial's problems do not stop the later trials, as time on a GPU is scarce."""
    default_steps = list(TRIALS)
    if args.programs == building.PROGRAMS:
        default_steps.insert(0, "build")
    building.WORK.mkdir(parents=True, exist_ok=True)
    problems = []
    for step in args.steps or default_steps:
        say(f"== {step}")
        if step == "bundle":
            building.bundle()
        elif step == "build":
            build(args)
        else:
            problems += run_trial(step, args)
    return problems


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="ci/gpu-check", description=__doc__)
    steps = ["build", *TRIALS]
    parser.add_argument(
        "steps", nargs="*", metavar="STEP", help=f"bundle, or any of {', '.join(steps)} (default: all of those)"
    )
    parser.add_argument("--rpc", action="store_true", help="use ggml's RPC server on loopback instead of a GPU")
    parser.add_argument("--model", type=Path, help="a MoE model to use instead of a generated one")
    parser.add_argument(
        "--programs", type=Path, default=building.PROGRAMS, help="a folder that has llama-server already"
    )
    parser.add_argument("--tokens", type=int, default=256, help="generated for each prompt in a race")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    for step in args.steps:
        if step not in ("bundle", *steps):
            parser.error(f"there is no step called {step}")
    args.programs = args.programs.resolve()
    return args


def main() -> None:
    try:
        problems = run_steps(parse_arguments())
    except Failure as error:
        problems = [str(error)]
    if problems:
        sys.exit("\n".join(f"error: {problem}" for problem in problems))


if __name__ == "__main__":
    main()
