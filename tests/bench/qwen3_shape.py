"""Writes a model of Qwen3-30B-A3B's shape, whose greedy output plays routes like that model's.

usage: qwen3_shape.py FILE [LAYERS [TYPE]]    With all 48 layers at Q4_K, it takes 17 GB.
"""

import sys
from dataclasses import replace
from pathlib import Path

from models import TYPES

from harness.model import QWEN3_30B_A3B
from harness.player import write_player


def main(path, layers=QWEN3_30B_A3B.layers, kind="Q4_K"):
    shape = replace(QWEN3_30B_A3B, layers=int(layers), tokenizer="llama", dense_type=kind, expert_types=(kind,))
    write_player(Path(path), shape, TYPES)


main(*sys.argv[1:])
