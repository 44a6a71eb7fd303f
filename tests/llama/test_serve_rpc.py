"""`serve`, `plan` and `doctor` with other machines."""

import re

import pytest
from command import command, complaint, report
from models import Shape, shards_of, write_model
from places import COMMAND, GRANITE, HOST
from remote import Device, Worker, split
from serving import TypedServer, conversation, stock

from harness.server import free_port

LAYERS = 9


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("deep") / "deep.gguf", Shape(layers=LAYERS))


def serve(model, servers, *flags, **variables):
    addresses = ", ".join(server.address for server in servers)
    return TypedServer([COMMAND, "serve", model, "--rpc", addresses, "--programs", HOST, *flags], variables)


def layer_counts(server):
    """From the table that `serve` prints."""
    rows = re.findall(r"^\| (?:local|[\d.:]+) +\| (?:(\d+) to (\d+)|none)", server.log, re.MULTILINE)
    return [int(last) - int(first) + 1 if first else 0 for first, last in rows]


def test_the_split_is_printed_and_gives_stocks_bits(deep):
    with Worker(deep, 5) as one, Worker(deep, 5) as two, serve(deep, [one, two], "--expert-cache-l2-mib", 5) as server:
        answers = conversation(server)
        counts = layer_counts(server)
        assert [len(machine["layers"]) for machine in server.stats()["machines"]] == counts
        context = server.ok("/props")["default_generation_settings"]["n_ctx"]
    assert min(counts) > 0 and sum(counts) == LAYERS
    with Device(None) as one, Device(None) as two:
        flags = [*split([one, two], *counts[1:]), "-c", context, "-np", 4, "-kvu"]
        with stock(deep, *flags) as server:
            assert conversation(server) == answers


@pytest.mark.full
def test_more_memory_gets_more_layers_and_later_starts_keep_the_split(deep, tmp_path):
    kept = {"EXPERT_ARENA_CACHE": str(tmp_path)}
    port = free_port()

    def counts_with(worker_mib, *flags):
        with (
            Worker(deep, worker_mib, port=port) as worker,
            serve(deep, [worker], "--expert-cache-l2-mib", 7, *flags, **kept) as server,
        ):
            counts = layer_counts(server)
            assert server.stats()["machines"][-1]["layers"] == list(range(counts[0], LAYERS))
            return counts

    assert counts_with(24) == [2, 7]
    assert counts_with(1) == [2, 7]
    assert counts_with(24, "-ts", "2,1") == [6, 3]
    assert counts_with(24, "-ngl", 5) == [5, 4]
    assert counts_with(24, "-ts", "0,1") == [0, 9]
    assert command("clean", "splits", **kept).returncode == 0
    assert counts_with(1)[0] > 2


def test_workers_with_only_some_shards_get_only_those_layers_in_any_order(deep, tmp_path):
    shards = shards_of(deep, tmp_path)
    for number, kept in enumerate((shards[-2:], shards[1:-1])):
        (tmp_path / str(number)).mkdir()
        for shard in kept:
            (tmp_path / str(number) / shard.name).symlink_to(shard)
    late, early = tmp_path / "0" / shards[-1].name, tmp_path / "1" / shards[1].name
    with Worker(late, 5) as one, Worker(early, 5) as two:
        with serve(deep, [one, two], "--expert-cache-l2-mib", 5) as server:
            assert [machine["address"] for machine in server.stats()["machines"]] == ["local", two.address, one.address]
            conversation(server)
        words = ["serve", deep, "--rpc", one.address, "-ts", "0,1", "--port", free_port()]
        assert f"{one.address} has no shard with the experts of layer 0" in complaint(*words)


def test_a_plain_server_takes_a_share_too(deep):
    with (
        Device(None) as plain,
        Worker(deep, 5) as worker,
        serve(deep, [plain, worker], "--expert-cache-l2-mib", 5) as server,
    ):
        assert "a plain RPC server" in server.log and layer_counts(server)[1] > 0
        conversation(server)


@pytest.mark.full
def test_plan_and_doctor_say_whether_another_machine_would_help():
    with Worker(GRANITE) as worker:
        crowded = report("plan", GRANITE, "--rpc", worker.address, "--l2-mib", 100)["predicted"]
        assert crowded["with_others"]["helps"]
        speeds = [crowded["with_others"]["likely_tokens_per_second"], crowded["tokens_per_second_with_twin"]]
        assert min(speeds) > crowded["tokens_per_second"]["likely"]
        absent = f"127.0.0.1:{free_port()}"
        found = report("doctor", GRANITE, "--rpc", f"{worker.address},{absent}")
    assert found["answering"] == [worker.address] and not found["split"]["helps"]
    assert any(f"{absent} does not answer" in problem["problem"] for problem in found["problems"])


def test_mistakes_are_named_before_anything_loads(deep, tmp_path):
    def mistake(*flags):
        return complaint("serve", deep, "--port", free_port(), *flags)

    assert "does not answer" in mistake("--rpc", f"127.0.0.1:{free_port()}")
    assert "expected HOST:PORT" in mistake("--rpc", "http://a:1")
    other = write_model(tmp_path / "other.gguf", Shape(layers=LAYERS, experts=8))
    with Worker(other) as worker:
        assert f"{other} is another model" in mistake("--rpc", worker.address)
    with Worker(deep) as worker:
        assert "-ts needs 2 shares" in mistake("--rpc", worker.address, "-ts", "1,1,1")
