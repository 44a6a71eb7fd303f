"""How busy the library keeps a simulated link of 25 GB/s, with a quarter of the experts on the device. No GPU is used.

usage: simulated_link.py [LAYERS]    All 48 need 17 GB of RAM.
"""

import array
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from c_programs import cuda_host, stand_in_driver_variables

from harness.routes import generate_routes

with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    host = cuda_host(Path(__file__).with_suffix(".c"), folder)
    routes = generate_routes(steps=1024, layers=48, experts=128, top_k=8, seed=1)
    (folder / "routes").write_bytes(array.array("i", (id for step in routes for layer in step for id in layer)))
    for title, pins_l2 in (("L2 pinned", "1"), ("Through P", "0")):
        words = [host, folder / "model", folder / "routes", sys.argv[1] if sys.argv[1:] else "48", pins_l2]
        printed = subprocess.check_output(words, env=os.environ | stand_in_driver_variables(folder), text=True)
        for what, *seconds in map(str.split, printed.splitlines()):
            took, upload, compute = map(float, seconds)
            ideal, name = (upload + compute, "sum") if what.startswith("token") else (max(upload, compute), "larger")
            times = f"{1000 * took:.1f} ms, for {1000 * upload:.1f} of upload and {1000 * compute:.1f} of compute"
            print(f"{title}, {what}: {times}: {took / ideal:.2f}x the {name} (simulated)", flush=True)
