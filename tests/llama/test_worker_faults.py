"""A worker's fault fails requests by name, and the server recovers by itself. Nothing from the network harms a worker."""

import contextlib
import json
import os
import random
import re
import shutil
import signal
import socket
import struct
from pathlib import Path

import pytest
from command import complaint
from models import shift_experts
from places import HOST
from remote import Device, Worker, split
from serving import cached, completion_request, conversation, prompt, refusal, stock, wait_until

from harness.server import STOP_PATIENCE_S, free_port

IMPATIENT = ("--expert-cache-stall-timeout", 2)
HELLO, ALLOCATE, GET_BASE, REQUEST, ORDER = 14, 0, 3, 0xEA, 0xEB
HEARTBEAT = 2**64 - 1


@pytest.fixture(scope="module")
def halves(tiny):
    """A conversation, and the text of a long answer."""
    with Device(None) as device, stock(tiny, *split([device], 2)) as server:
        return conversation(server), server.ok("/completion", completion_request(prompt(3), 900))["content"]


def failure_of(server):
    status, reply = server.call("/completion", completion_request(prompt(70, 1)))
    assert status in (500, 503), reply
    return reply["error"]["message"]


@pytest.mark.parametrize(("name", "cause"), [("eio", "Input/output error"), ("stall", "stalled")])
def test_a_read_fault_fails_one_request_and_names_the_worker(tiny, halves, fault, name, cause):
    slower = ["--expert-cache-stall-timeout", 3]
    with Worker(tiny, 1, *slower, env=fault[1]) as worker, cached(tiny, 1, *split([worker], 2), *IMPATIENT) as server:
        fault[0].write_text(name)
        assert re.search(rf"worker {worker.address}: stage read, layer [12], .*{cause}", failure_of(server))
        fault[0].unlink()
        assert conversation(server) == halves[0]
        assert "sleeping" not in server.log


@pytest.mark.parametrize("moment", ["idle", "generating"])
@pytest.mark.parametrize("end", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP], ids=lambda end: end.name)
def test_a_worker_that_dies_or_hangs_fails_requests_until_it_is_back(tiny, halves, moment, end):
    with Worker(tiny, 1) as worker, cached(tiny, 1, *split([worker], 2), *IMPATIENT) as server:
        if moment == "generating":
            stream = server.open("/completion", completion_request(prompt(3), 900, stream=True))
            events = [stream.readline()]
        worker.process.send_signal(end)
        if end != signal.SIGSTOP:
            assert worker.process.wait(STOP_PATIENCE_S) == (0 if end == signal.SIGTERM else -end)
        if moment == "generating":
            with stream:
                *tokens, last = [json.loads(line.split(b":", 1)[1]) for line in events + list(stream) if line.strip()]
            assert halves[1].startswith("".join(token["content"] for token in tokens))
            assert worker.address in str(last)
        for _ in range(2):
            assert worker.address in failure_of(server)
        assert [machine["is_connected"] for machine in server.stats()["machines"]] == [False]

        if end == signal.SIGSTOP:
            worker.process.send_signal(signal.SIGCONT)
            assert conversation(server) == halves[0]
            return
        with Worker(tiny, 1, port=worker.port):
            assert conversation(server) == halves[0]
            assert [machine["is_connected"] for machine in server.stats()["machines"]] == [True, True]


def test_a_worker_that_is_restarted_while_idle_costs_no_request(tiny, halves):
    with Worker(tiny, 1) as worker, cached(tiny, 1, *split([worker], 2)) as server:
        assert conversation(server) == halves[0]
        worker.stop()
        with Worker(tiny, 1, port=worker.port):
            assert conversation(server) == halves[0]


def test_a_worker_that_comes_back_with_other_weights_is_refused_until_they_are_mended(tiny, tiny_copy, halves):
    with Worker(tiny_copy, 1) as worker, cached(tiny, 1, *split([worker], 2)) as server:
        worker.stop()
        failure_of(server)
        shift_experts(tiny_copy)
        with Worker(tiny_copy, 1, port=worker.port):
            for _ in range(2):
                assert f"{tiny_copy} differs from {tiny}" in failure_of(server)
            shutil.copyfile(tiny, tiny_copy)
            assert conversation(server) == halves[0]


def test_a_worker_of_another_build_is_refused(tiny, tmp_path):
    other = shutil.copytree(HOST, tmp_path / "bin", symlinks=True)
    library = other / "libexpert_arena.so"
    library.write_bytes(re.sub(rb"(expert-arena [\d.]+\+)[0-9a-f]{8}", rb"\g<1>00000000", library.read_bytes()))
    with Worker(tiny, 1, programs=other) as worker:
        assert re.search(rf"worker {worker.address} is \S+ \S+00000000", refusal(cached(tiny, 1, *split([worker], 2))))


def test_a_worker_listens_on_loopback_and_warns_otherwise(tiny):
    with Worker(tiny) as worker:
        listening = f"0100007F:{worker.port:04X} 00000000:0000 0A"
        assert listening in Path("/proc/net/tcp").read_text()
        assert "no authentication" not in worker.log
        assert f"port {worker.port} is in use" in complaint("worker", tiny, "--port", worker.port)
    isolated = ["unshare", "--net"]
    if os.geteuid() != 0:
        pytest.skip("a network namespace needs root")
    exposed = Worker(tiny, None, host="0.0.0.0", wrapper=isolated)
    try:
        wait_until(lambda: "no authentication" in exposed.log)
    finally:
        exposed.stop()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--expert-cache-kernel", "fast"], "cannot use the fast kernels"),
        (["--expert-cache-l1-k", 8], "cannot have an L1"),
        (["-c", 512], "does not take -c"),
    ],
    ids=str,
)
def test_a_worker_refuses_what_it_cannot_do(tiny, flags, cause):
    assert cause in complaint("worker", tiny, "--port", free_port(), *flags)


class Client:
    """Speaks the RPC protocol to a worker, and has one buffer there."""

    BUFFER_BYTES = 1 << 20

    def __init__(self, worker):
        self.socket = socket.create_connection((worker.host, worker.port), timeout=60)
        self.replies = self.socket.makefile("rb")
        self.ask(HELLO, bytes(24))
        buffer = self.ask(ALLOCATE, struct.pack("<IQ", 0, self.BUFFER_BYTES))[:8]
        (self.base,) = struct.unpack("<Q", self.ask(GET_BASE, buffer))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.replies.close()
        self.socket.close()

    def send(self, command, payload, size=None):
        self.socket.sendall(struct.pack("<BQ", command, len(payload) if size is None else size) + payload)

    def ask(self, command, payload, size=None):
        """None if the worker has hung up."""
        try:
            self.send(command, payload, size)
            while len(header := self.replies.read(8)) == 8:
                (reply_size,) = struct.unpack("<Q", header)
                if reply_size != HEARTBEAT:
                    return self.replies.read(reply_size)
        except ConnectionError:
            pass
        return None

    def session(self):
        """What a server might say, with addresses in its buffer."""
        span = {"address": self.base + 4096, "bytes": 8192}
        experts = {"name": "blk.1.ffn_up_exps.weight", "kind": 8, "shape": [256, 256, 16], "address": self.base + 64}
        dense = {"address": self.base, "bytes": 64}
        opening = {"experts": [experts], "dense": dense, "top_k_by_block": [4, 4], "gating": 0, "checks_tensors": True}
        size = {"batches": 2, "tokens": 64, "carry_bytes": 20000, "record_bytes": 1, "uploads_experts": False}
        ram = {"weight_bytes": 1, "kv_cache_bytes": 2, "compute_bytes": 3}
        messages = [
            {"Open": opening},
            {"Start": {"ram": ram, "micro_batch_tokens": 512}},
            {"Order": {"BeginStep": {"tokens": 32, "is_dry_run": False}}},
            {"BeginPass": size},
            {"Order": {"StoreCarry": {"offset": 100, "from": span}}},
            {"Order": {"LoadCarry": {"offset": 100, "to": span}}},
            {"Order": {"Fill": {"address": self.base, "runs": [[7, 1000], [0, 24]]}}},
            "Await",
        ]
        return [json.dumps(message) for message in messages]

    def say(self, messages):
        """The replies."""
        replies = []
        for text in messages:
            if text.startswith('{"Order"'):
                with contextlib.suppress(ConnectionError):
                    self.send(ORDER, text.encode())
            else:
                replies.append(self.ask(REQUEST, text.encode()))
        return replies


def with_a_wild_number(text, chance):
    number = chance.choice(list(re.finditer(r"\d+", text)))
    near = int(number[0]) + chance.choice([-1, 1, Client.BUFFER_BYTES, -Client.BUFFER_BYTES])
    wild = chance.choice([0, near, 2**31, 2**32 - 1, 2**63, 2**64 - 1])
    return text[: number.start()] + str(wild) + text[number.end() :]


def test_damaged_messages_end_only_their_own_connection(tiny, halves):
    chance = random.Random(27)
    with Worker(tiny, 5, "--no-expert-cache-warm") as worker:
        with Client(worker) as client:
            assert all(reply.startswith(b'{"Ok"') for reply in client.say(client.session()))
        for _ in range(60):
            with Client(worker) as client:
                messages = client.session()
                place = chance.randrange(len(messages) - 1)
                messages[place] = with_a_wild_number(messages[place], chance)
                client.say(messages)
        for kind, payload, size in [(REQUEST, b"", 2**40), (REQUEST, b"\xff\0[", None), (ORDER, b'"Greet"', None)]:
            with Client(worker) as client:
                assert client.ask(kind, payload, size) is None
        assert "panicked" not in worker.log
        with cached(tiny, 1, *split([worker], 2)) as server:
            assert conversation(server) == halves[0]
