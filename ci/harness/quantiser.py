"""More storage types for generated models, from the quantiser of a ggml that has been built."""

import ctypes
from pathlib import Path

from .model import BUILT_IN_TYPES, TensorType

NUMBERS = {"Q4_K": 12, "Q6_K": 14}
ROW_VALUES = 256


def types_from(programs: Path) -> dict[str, TensorType]:
    ggml = ctypes.CDLL(str(programs / "libggml-base.so"))

    def type_numbered(number: int) -> TensorType:
        block_values: int = ggml.ggml_blck_size(number)
        block_bytes: int = ggml.ggml_type_size(number)

        def encode(values: list[float]) -> bytes:
            source = (ctypes.c_float * len(values))(*values)
            target = ctypes.create_string_buffer(len(values) // block_values * block_bytes)
            counts = map(ctypes.c_int64, (0, len(values) // ROW_VALUES, ROW_VALUES))
            ggml.ggml_quantize_chunk(number, source, target, *counts, None)
            return target.raw

        return TensorType(number, block_values, block_bytes, encode)

    return BUILT_IN_TYPES | {name: type_numbered(number) for name, number in NUMBERS.items()}
