"""A seeded day's requests, sent in turn as clients send them: nothing turns prompt caching off or picks a slot."""

import random
from typing import NamedTuple

from serving import prompt, steps_of, wait_until

REPLY_TOKENS = 6
WORDS = [
    "river",
    "stone",
    "market",
    "winter",
    "engine",
    "letter",
    "garden",
    "signal",
    "bridge",
    "copper",
    "harbour",
    "lantern",
    "meadow",
    "north",
]


class Reply(NamedTuple):
    event: str
    computed: int
    steps: list


class TokenClient:
    """For generated models, which have no text. A message is a list of ids."""

    def message(self, length, seed):
        return prompt(length, seed)

    def send(self, server, messages, seed):
        text = [token for message in messages for token in message]
        request = {"prompt": text, "n_predict": REPLY_TOKENS, "n_probs": 3, "seed": seed, "ignore_eos": True}
        reply = server.ok("/completion", request)
        steps = steps_of(reply)
        return [step[0][0] for step in steps], reply["timings"]["prompt_n"], steps


class ChatClient:
    def message(self, length, seed):
        return " ".join(random.Random(seed).choices(WORDS, k=length * 2 // 3))

    def send(self, server, messages, seed):
        turns = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(messages)]
        request = {"messages": turns, "max_tokens": REPLY_TOKENS, "logprobs": True, "top_logprobs": 3, "seed": seed}
        reply = server.ok("/v1/chat/completions", request)
        (choice,) = reply["choices"]
        steps = steps_of({"completion_probabilities": choice["logprobs"]["content"]})
        return choice["message"]["content"], reply["timings"]["prompt_n"], steps


def events(source):
    """Each with the conversation that it is for. The first is long enough for an edit to reach far back."""
    morning = [("turn", 0)] * 4 + [("turn", 1), ("turn", 2)] * 2 + [("side request", None)] * 3
    source.shuffle(morning)
    noon = [("side request", None), ("turn", 0), ("edit", 0), ("turn", 1), ("turn", 0), ("edit", 2)]
    evening = [("sleep", None), ("turn", 1), ("side request", None), ("turn", 1)]
    return morning + noon + evening


def live_through(server, client, seed):
    source = random.Random(seed)
    conversations = [[], [], []]
    replies = []
    for number, (event, index) in enumerate(events(source)):
        if event == "sleep":
            wait_until(lambda: server.ok("/props")["is_sleeping"])
            continue
        messages = [] if index is None else conversations[index]
        if event == "edit":
            del messages[2:]
        is_opening = index is not None and not messages
        messages.append(client.message(source.randint(350, 450) if is_opening else source.randint(20, 60), number))
        answer, computed, steps = client.send(server, messages, number)
        messages.append(answer)
        replies.append(Reply(event, computed, steps))
    return replies
