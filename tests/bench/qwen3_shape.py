"""Writes a 17 GB model of Qwen3-30B-A3B's shape, with random weights, to the path given.

With a type after the path, such as Q8_0, it has an eighth of the layers and of the vocabulary, and other engines can load it.
"""

import sys
from dataclasses import replace

from models import write_model

from harness.model import QWEN3_30B_A3B

shape = QWEN3_30B_A3B
if len(sys.argv) > 2:
    shape = replace(shape, layers=shape.layers // 8, vocabulary=shape.vocabulary // 8, tokenizer="llama")
    shape = replace(shape, dense_type=sys.argv[2], expert_types=(sys.argv[2],))
write_model(sys.argv[1], shape)
