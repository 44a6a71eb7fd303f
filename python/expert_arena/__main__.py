"""The `expert-arena` command, which must stay beside its library."""

import os
import signal
import subprocess
import sys

from ._files import COMMAND


def main() -> None:
    words = [str(COMMAND), *sys.argv[1:]]
    if sys.platform == "win32":
        # The console sends Ctrl-C to both processes, and this one only has to outlive it.
        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call(words))
    os.execv(COMMAND, words)


if __name__ == "__main__":
    main()
