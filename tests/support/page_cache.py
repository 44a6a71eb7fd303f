"""What the page cache has of a file, and what a process has read from disks."""

import os
from pathlib import Path


def evict(path):
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return path


def load(path):
    with open(path, "rb") as file:
        while file.read(1 << 20):
            pass
    return path


def bytes_from_disk(server):
    fields = dict(line.split(": ") for line in Path(f"/proc/{server.process.pid}/io").read_text().splitlines())
    return int(fields["read_bytes"])
