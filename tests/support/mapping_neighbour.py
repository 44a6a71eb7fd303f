"""A program that lives on the page cache. It maps a file, goes through it so many times, and prints the seconds that
took and the bytes that came from the disk."""

import mmap
import resource
import sys
import time

with open(sys.argv[1], "rb") as file:
    mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
started = time.monotonic()
for _ in range(int(sys.argv[2])):
    mapped[:: mmap.PAGESIZE]
print(time.monotonic() - started, resource.getrusage(resource.RUSAGE_SELF).ru_inblock * 512)
