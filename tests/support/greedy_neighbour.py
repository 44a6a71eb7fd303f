"""A program that takes memory as fast as the kernel gives it: each line of its input is a size in MiB."""

import mmap
import sys

MADV_POPULATE_WRITE = 23

for line in sys.stdin:
    block = None
    if int(line) > 0:
        block = mmap.mmap(-1, int(line) << 20, mmap.MAP_PRIVATE)
        block.madvise(mmap.MADV_HUGEPAGE)
        block.madvise(MADV_POPULATE_WRITE)
    print(flush=True)
