"""A child of this process's memory control group, with a limit, and neighbours inside it."""

import contextlib
import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest
from serving import wait_until

NUMBERS = itertools.count()


class Neighbour:
    def __init__(self, wrapper, mib_per_second):
        command = [*wrapper, sys.executable, "-S", Path(__file__).with_name("neighbour.py"), str(mib_per_second)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def __enter__(self):
        self.resize(0)
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def resize(self, mib):
        print(mib, file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "\n", "the neighbour was killed"


class ControlGroup:
    def __init__(self, path):
        self.path = path
        # A command prefix that runs a program in the group.
        self.wrapper = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', path / "cgroup.procs"]

    def neighbour(self, mib_per_second=500):
        return Neighbour(self.wrapper, mib_per_second)

    def anonymous_mib(self):
        fields = dict(line.split() for line in (self.path / "memory.stat").read_text().splitlines())
        return int(fields.get("total_rss") or fields["anon"]) >> 20

    def is_empty(self):
        return not (self.path / "cgroup.procs").read_text()


@contextlib.contextmanager
def limited_to(mib):
    groups = dict(line.split(":")[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    is_v1 = "memory" in groups
    parent = f"memory{groups['memory']}" if is_v1 else groups[""]
    path = Path(f"/sys/fs/cgroup/{parent}/expert-arena-{os.getpid()}-{next(NUMBERS)}")
    limit = path / ("memory.limit_in_bytes" if is_v1 else "memory.max")
    try:
        path.mkdir()
    except OSError:
        pytest.skip("a control group cannot be made here")
    group = ControlGroup(path)
    try:
        if not limit.exists():
            pytest.skip("the memory controller is not delegated here")
        limit.write_text(str(mib << 20))
        yield group
    finally:
        wait_until(group.is_empty)
        path.rmdir()
