"""The real model, in the quantisations that the tests use."""

import os
import subprocess

from places import GRANITE, STOCK


def granite(quantisation):
    path = GRANITE.with_name(GRANITE.name.replace("Q8_0", quantisation))
    if not path.exists():
        partial = path.with_suffix(f".{os.getpid()}.partial")
        command = [STOCK / "llama-quantize", "--allow-requantize", GRANITE, partial, quantisation]
        subprocess.run(command, check=True, capture_output=True)
        partial.replace(path)
    return path
