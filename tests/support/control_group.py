"""A control group with a limit, and neighbours inside it."""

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
    def __init__(self, command):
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
        return Neighbour(self.script("neighbour.py", mib_per_second))

    def greedy_neighbour(self):
        return Neighbour(self.script("greedy_neighbour.py"))

    def scan_mapped(self, file, times):
        """The seconds that it takes, and the bytes that come from the disk."""
        seconds, from_disk = subprocess.check_output(self.script("mapping_neighbour.py", file, times)).split()
        return float(seconds), int(from_disk)

    def script(self, name, *arguments):
        return [*self.wrapper, sys.executable, "-S", Path(__file__).with_name(name), *map(str, arguments)]

    def mib_of(self, name_in_v1, name_in_v2):
        fields = dict(line.split() for line in (self.path / "memory.stat").read_text().splitlines())
        return int(fields.get(name_in_v1) or fields[name_in_v2]) >> 20

    def anonymous_mib(self):
        return self.mib_of("total_rss", "anon")

    def page_cache_mib(self):
        return self.mib_of("total_cache", "file")

    def is_empty(self):
        return not (self.path / "cgroup.procs").read_text()


@contextlib.contextmanager
def with_limit(controller, in_v1, in_v2):
    """Each of those is a file's name and its text."""
    lines = (line.split(":")[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    groups = {name: path for names, path in lines for name in names.split(",")}
    is_v1 = controller in groups
    # In version 2, a group that has processes can give its children no limits.
    parent = f"{controller}{groups[controller]}" if is_v1 else Path(groups[""]).parent
    path = Path(f"/sys/fs/cgroup/{parent}/expert-arena-{os.getpid()}-{next(NUMBERS)}")
    name, text = in_v1 if is_v1 else in_v2
    try:
        path.mkdir()
    except OSError:
        pytest.skip("a control group cannot be made here")
    group = ControlGroup(path)
    try:
        if not (path / name).exists():
            pytest.skip(f"the {controller} controller is not delegated here")
        (path / name).write_text(text)
        yield group
    finally:
        wait_until(group.is_empty)
        path.rmdir()


def limited_to(mib):
    return with_limit("memory", ("memory.limit_in_bytes", str(mib << 20)), ("memory.max", str(mib << 20)))


def with_quota(cpus):
    microseconds = int(cpus * 100_000)
    return with_limit("cpu", ("cpu.cfs_quota_us", str(microseconds)), ("cpu.max", f"{microseconds} 100000"))


@contextlib.contextmanager
def busy_cores():
    spinners = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in os.sched_getaffinity(0)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()
