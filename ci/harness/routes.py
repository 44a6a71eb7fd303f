"""Routes that behave as a trained model's do, from a seed.

An expert's score is its lasting popularity, plus a topic that drifts, plus a bonus if it was just used, plus noise. The
weights are fitted to the hit rates that BrianBoitano/nvmoe reports for Qwen3-30B-A3B.
"""

import heapq
import math
import random

POPULARITY = 1.3
TOPIC = 1.8
TOPIC_STEPS = 200
REUSE_BONUS = 0.2

# By step and layer, the best first.
Routes = list[list[list[int]]]


def routes_of_layer(steps: int, experts: int, top_k: int, source: random.Random) -> list[list[int]]:
    kept = 1 - 1 / TOPIC_STEPS
    renewed = TOPIC * math.sqrt(1 - kept**2)
    popularity = [source.gauss(0, POPULARITY) for _ in range(experts)]
    topic = [source.gauss(0, TOPIC) for _ in range(experts)]
    chosen: list[int] = []
    routes = []
    for _ in range(steps):
        topic = [kept * value + source.gauss(0, renewed) for value in topic]
        # The last term is Gumbel noise.
        scores = [
            lasting + now - math.log(source.expovariate(1)) for lasting, now in zip(popularity, topic, strict=True)
        ]
        for expert in chosen:
            scores[expert] += REUSE_BONUS
        chosen = heapq.nlargest(top_k, range(experts), key=scores.__getitem__)
        routes.append(chosen)
    return routes


def generate_routes(steps: int, layers: int, experts: int, top_k: int, seed: int) -> Routes:
    source = random.Random(seed)
    by_layer = [routes_of_layer(steps, experts, top_k, source) for _ in range(layers)]
    return [list(step) for step in zip(*by_layer, strict=True)]
