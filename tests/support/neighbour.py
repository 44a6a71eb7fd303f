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
    due = 0
    for _ in range(wanted - len(blocks)):
        time.sleep(max(0, due - time.monotonic()))
        # After a busy machine has held it up, it must not catch up at a higher rate.
        due = max(due, time.monotonic() - 0.001) + STEP_MIB / MIB_PER_SECOND
        blocks.append(mmap.mmap(-1, STEP_MIB << 20, mmap.MAP_PRIVATE | mmap.MAP_POPULATE))
    print(flush=True)
