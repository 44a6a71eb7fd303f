"""A program that takes memory: each line of its input is the size, in MiB, that it must go to. Its argument is the MiB that it
grows by in a second."""

import mmap
import sys
import time

STEP_MIB = 5
MIB_PER_SECOND = int(sys.argv[1])

blocks = []
for line in sys.stdin:
    wanted = int(line) // STEP_MIB
    del blocks[wanted:]
    started = time.monotonic()
    for step in range(wanted - len(blocks)):
        time.sleep(max(0, started + step * STEP_MIB / MIB_PER_SECOND - time.monotonic()))
        blocks.append(mmap.mmap(-1, STEP_MIB << 20, mmap.MAP_PRIVATE | mmap.MAP_POPULATE))
    print(flush=True)
