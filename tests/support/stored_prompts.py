"""A server that keeps its prompts, and what the tests ask of it."""

from typing import NamedTuple

from serving import cached, prompt, steps_of, wait_until

OPENING = prompt(600)


class Answer(NamedTuple):
    computed: int
    steps: list

    @property
    def tokens(self):
        return [step[0][0] for step in self.steps]


def keeping(model, folder, *flags, **options):
    return cached(model, None, "--expert-cache-prompts", folder, *flags, **options)


def ask(server, text, **more):
    reply = server.generate(text, 8, **{"cache_prompt": True} | more)
    return Answer(reply["timings"]["prompt_n"], steps_of(reply))


def ask_once(server, text, **more):
    with server:
        return ask(server, text, **more)


def second_turn(first_answer):
    return OPENING + first_answer.tokens + prompt(40, 1)


def counters(server):
    return server.stats()["prompts"]


def wait_for_writes(server, count):
    wait_until(lambda: counters(server)["writes"] >= count and counters(server)["pending"] == 0)


def root_of(folder):
    return folder / "expert-arena-prompts-v1"


def entries(folder):
    return sorted(root_of(folder).glob("*.prompt"))
