"""Total decode speed on Granite with one request and with four at once, in interleaved rounds."""

import statistics
import time

from places import GRANITE
from serving import cached, completion_request

TOPICS = ["Why is the sea salty?", "Write a sorting function in C.", "Décris Lyon en hiver.", "List ten prime numbers."]
TOKENS = 48


def speed(server, topics):
    started = time.monotonic()
    server.ok("/completion", completion_request(topics, TOKENS, n_probs=0))
    return len(topics) * TOKENS / (time.monotonic() - started)


with cached(GRANITE, 600, "-np", 4, "-c", 2048) as server:
    speed(server, TOPICS)
    rounds = [(speed(server, [topic]), speed(server, TOPICS)) for topic in TOPICS[:3]]
for one, four in rounds:
    print(f"one request {one:.1f} tokens a second, four {four:.1f}")
print(f"median ratio {statistics.median(four / one for one, four in rounds):.2f}")
