"""Writes a 17 GB model of Qwen3-30B-A3B's shape, with random weights, to the path given."""

import sys

from models import QWEN3_30B_A3B, write_model

write_model(sys.argv[1], QWEN3_30B_A3B)
