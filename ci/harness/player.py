"""Models whose greedy output plays given routes, over and over. Random weights route evenly, which no cache can help.

Half of an embedding marks its token's step with one large value. The routers read that step's scores from it, and the
output names the next step's token. All other weights are random and add a little, so a wrong expert still changes the
probabilities. A later layer's router is always right about this layer's input, so prefetch looks better than it is.
"""

import math
import random
from collections.abc import Mapping
from pathlib import Path

from .model import BUILT_IN_TYPES, Shape, Tensor, TensorType, encode_f32, random_rows, weights, write_tensors
from .routes import Routes, generate_routes

# Past the special tokens, and those for bytes.
FIRST_TOKEN = 300
BEST_SCORE = 9.0
WORST_SCORE = 8.0
NEXT_TOKENS_LOGIT = 13.0
# Rows are drawn from one sample, so an output row can match the whole random half of an embedding. It must still lose.
OTHER_TOKENS_DEVIATION = 0.004
# What all layers together add to an embedding, whose values are about 1.
NOISE = 0.15


def steps_in(shape: Shape) -> int:
    return shape.width // 2


def routes_for(shape: Shape) -> Routes:
    return generate_routes(steps_in(shape), shape.layers, shape.experts, shape.top_k, shape.seed)


def tokens(shape: Shape, count: int, first_step: int = 0) -> list[int]:
    """A prompt. The answer carries on from it."""
    return [FIRST_TOKEN + (first_step + index) % steps_in(shape) for index in range(count)]


class Player:
    def __init__(self, shape: Shape, routes: Routes, types: Mapping[str, TensorType]) -> None:
        self.shape = shape
        self.routes = routes
        self.types = types
        self.source = random.Random(shape.seed)
        self.steps = steps_in(shape)
        # So the marker weighs as much as the random half.
        self.marker = math.sqrt(self.steps)

    def marked_half(self, kind: TensorType, step: int, value: float) -> bytes:
        """Encoding is slow, so only the stretch that has the value is encoded."""
        stretch = max(kind.block_values, 32)
        values = [0.0] * stretch
        values[step % stretch] = value
        before = step - step % stretch
        after = self.steps - before - stretch
        return bytes(kind.bytes_for(before)) + kind.encode(values) + bytes(kind.bytes_for(after))

    def embeddings(self, kind: TensorType) -> bytes:
        """Tokens outside the routes stand for steps too, so any prompt will do."""
        random_halves = random_rows(kind, self.steps, 1.0, self.steps, self.source)
        by_step = [self.marked_half(kind, step, self.marker) + half for step, half in enumerate(random_halves)]
        return b"".join(by_step[(token - FIRST_TOKEN) % self.steps] for token in range(self.shape.vocabulary))

    def outputs(self, kind: TensorType) -> bytes:
        rows = random_rows(kind, self.shape.width, OTHER_TOKENS_DEVIATION, self.shape.vocabulary, self.source)
        for step in range(self.steps):
            marked = self.marked_half(kind, step, NEXT_TOKENS_LOGIT / self.marker)
            rows[FIRST_TOKEN + (step + 1) % self.steps] = marked + bytes(len(marked))
        return b"".join(rows)

    def router(self, layer: int) -> bytes:
        rows = [[0.0] * self.shape.width for _ in range(self.shape.experts)]
        for step, by_layer in enumerate(self.routes):
            for rank, expert in enumerate(by_layer[layer]):
                score = BEST_SCORE - (BEST_SCORE - WORST_SCORE) * rank / self.shape.top_k
                rows[expert][step] = score / self.marker
        return b"".join(map(encode_f32, rows))

    def weights(self, tensor: Tensor) -> bytes:
        kind = self.types[tensor.type_name]
        if tensor.name == "token_embd.weight":
            return self.embeddings(kind)
        if tensor.name == "output.weight":
            return self.outputs(kind)
        if tensor.name.endswith("ffn_gate_inp.weight"):
            return self.router(int(tensor.name.split(".")[1]))
        if tensor.name.endswith(("attn_output.weight", "ffn_down_exps.weight")):
            *stack, width = tensor.size
            deviation = NOISE / math.sqrt(width * self.shape.layers)
            return b"".join(random_rows(kind, width, deviation, math.prod(stack), self.source))
        return weights(tensor, self.shape, kind, self.source)


def write_player(path: Path, shape: Shape, types: Mapping[str, TensorType] = BUILT_IN_TYPES) -> Path:
    """It plays `routes_for(shape)`."""
    if shape.vocabulary < FIRST_TOKEN + steps_in(shape) or steps_in(shape) % types[shape.dense_type].block_values:
        raise ValueError("a player needs a token for each step, and half of its width in whole blocks")
    return write_tensors(path, shape, types, Player(shape, routes_for(shape), types).weights)
