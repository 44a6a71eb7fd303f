"""Timing decode in instalments, so that servers can take turns."""

import statistics

from serving import completion_request

QUESTION = "Explain how a canal lock works, step by step, and why canals need a supply of water at their summit."


class Story:
    """One answer, generated in instalments with no prompt in between."""

    def __init__(self, server):
        self.server = server
        self.tokens = server.ok("/tokenize", {"content": QUESTION})["tokens"]

    def go_on(self, count):
        """Tokens a second."""
        reply = self.server.ok(
            "/completion", completion_request(self.tokens, count, cache_prompt=True, return_tokens=True)
        )
        timings = reply["timings"]
        self.tokens += reply["tokens"]
        # The first token comes out of the prompt's batch, which is a step of decode only if it has one token.
        if timings["prompt_n"] > 1:
            return 1000 * (count - 1) / timings["predicted_ms"]
        return 1000 * count / (timings["predicted_ms"] + timings["prompt_ms"])


def show(title, base, other):
    ratios = [ours / theirs for theirs, ours in zip(base, other, strict=True)]
    speeds = f"{statistics.median(other):.2f} against {statistics.median(base):.2f} tokens/s"
    print(f"{title}: {speeds}, {statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})", flush=True)
