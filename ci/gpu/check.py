"""Builds llama.cpp with CUDA, generates a model, checks the device tier for exactness, and races it."""

import argparse
import contextlib
import dataclasses
import functools
import json
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from harness.model import QWEN3_30B_A3B, Shape
from harness.player import write_player
from harness.quantiser import types_from
from harness.rpc import RpcDevice
from harness.shell import Failure, output, say

from . import architectures, building, race, threads, trials

# Half as deep as the real one, which makes 7.6 GiB of experts. A rehearsal has 102 MiB.
GPU_SHAPE = dataclasses.replace(QWEN3_30B_A3B, layers=24)
RPC_SHAPE = Shape(layers=8, experts=64, top_k=2, vocabulary=512)
TRIALS: dict[str, Callable[[trials.Bench], trials.Result]] = {
    "exact": trials.exact,
    "race-25": functools.partial(race.race, percent=25),
    "batches": trials.batches,
    "race-10": functools.partial(race.race, percent=10),
    "race-50": functools.partial(race.race, percent=50),
    "demotion": trials.demotion,
    "threads": threads.scale,
}
# The most telling first, as the machine may have to go back before the last.
STEPS = ["exact", "race-25", "architectures", *list(TRIALS)[2:]]


@contextlib.contextmanager
def rpc_device(programs: Path) -> Iterator[dict[str, str]]:
    with RpcDevice(building.program(programs, "ggml-rpc-server")) as device:
        yield {"LLAMA_ARG_RPC": device.address}


@contextlib.contextmanager
def cuda_device(programs: Path) -> Iterator[dict[str, str]]:
    devices = output(building.program(programs, "llama-server"), "--list-devices")
    if "CUDA0" not in devices:
        raise Failure(f"llama-server finds no CUDA device; --rpc rehearses without one:\n{devices}")
    # On a machine with several, the first that may be seen.
    yield {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]}


def generated_model(shape: Shape, programs: Path) -> Path:
    path = building.WORK / f"player-{shape.layers}x{shape.experts}x{shape.width}.gguf"
    if not path.exists():
        say(f"Generating {path}")
        write_player(path.with_suffix(".partial"), shape, types_from(programs)).replace(path)
    return path


def result_of(name: str, args: argparse.Namespace) -> trials.Result:
    open_device = functools.partial(rpc_device if args.rpc else cuda_device, args.programs)
    if name == "architectures":
        return architectures.compare(args.source or building.source(), args.programs, open_device, args.architectures)
    shape = RPC_SHAPE if args.rpc else GPU_SHAPE
    played = None if args.model else shape
    model = args.model or generated_model(shape, args.programs)
    with open_device() as device:
        result = TRIALS[name](trials.Bench(args.programs, model, played, device, args.rpc, args.tokens, args.rounds))
    result.record["model"] = model.name
    return result


def run_trial(name: str, args: argparse.Namespace) -> list[str]:
    """Writes its record, and returns its problems."""
    try:
        result = result_of(name, args)
    except Failure as error:
        result = trials.Result({}, [str(error)])
    record = {"device": "RPC" if args.rpc else "CUDA", **result.record, "problems": result.problems}
    (building.results() / f"{name}.json").write_text(json.dumps(record, indent=1))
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
    default_steps = list(STEPS)
    if args.programs == building.PROGRAMS:
        default_steps.insert(0, "build")
    building.WORK.mkdir(parents=True, exist_ok=True)
    if args.programs.is_file():
        args.programs = building.unpack_programs(args.programs)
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
    steps = ["build", *STEPS]
    parser.add_argument(
        "steps", nargs="*", metavar="STEP", help=f"bundle, or any of {', '.join(steps)} (default: all of those)"
    )
    parser.add_argument("--rpc", action="store_true", help="use ggml's RPC server on loopback instead of a GPU")
    parser.add_argument("--model", type=Path, help="a MoE model to use instead of a generated one")
    parser.add_argument(
        "--programs",
        type=Path,
        default=building.PROGRAMS,
        help="a folder of programs, or the archive that `build` left",
    )
    parser.add_argument("--source", type=Path, help="llama.cpp's tree, if there is no bundle")
    parser.add_argument("--architectures", default=".*", metavar="PATTERN", help="compare only these")
    parser.add_argument("--tokens", type=int, default=256, help="generated for each prompt in a race")
    parser.add_argument("--rounds", type=int, default=2)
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
