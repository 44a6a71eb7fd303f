"""Runs llama-cpp-python's mixture-of-experts models from a bounded cache of their experts.

import expert_arena, llama_cpp

expert_arena.enable(l2_mib=6000)
model = llama_cpp.Llama("MODEL.gguf")
"""

from ._plugin import Unsupported, enable, stats

__all__ = ["Unsupported", "enable", "stats"]
