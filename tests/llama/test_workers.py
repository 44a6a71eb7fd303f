"""Workers stream their own layers from their own copies, and give the bits of stock over plain RPC servers."""

import contextlib
import os
import re
import shutil

import pytest
from command import command
from models import Shape, shards_of, write_lora, write_model
from places import GRANITE
from relay import Relay
from remote import Device, Worker, split
from serving import cached, conversation, drafted, prompt, refusal, stock

from harness.architectures import generate, with_mtp_block

DEEP = Shape(layers=9)
SMALL_BATCHES = ("-ub", 32, "-b", 96)


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    """Each layer has 3.2 MiB of experts."""
    return write_model(tmp_path_factory.mktemp("deep") / "deep.gguf", DEEP)


def talk(server):
    """With a context so long that attention's bits depend on the threads."""
    return [*conversation(server), server.complete(prompt(600), 4)]


def on_plain_servers(model, counts, *flags, requests=talk, threads=None):
    with contextlib.ExitStack() as stack:
        devices = [stack.enter_context(Device(threads)) for _ in counts]
        return requests(stack.enter_context(stock(model, *split(devices, *counts), *flags)))


@pytest.fixture(scope="module")
def in_thirds(deep):
    return on_plain_servers(deep, [3, 3])


def machines(server):
    return {machine["address"]: machine for machine in server.stats()["machines"]}


@pytest.mark.parametrize("mib", [1, 5, None])
def test_three_machines_give_stocks_bits_for_any_budget(deep, in_thirds, mib):
    with Worker(deep, mib) as one, Worker(deep, mib) as two, cached(deep, mib, *split([one, two], 3, 3)) as server:
        assert talk(server) == in_thirds
        found = machines(server)
    assert list(found) == ["local", one.address, two.address]
    assert [machine["layers"] for machine in found.values()] == [[0, 1, 2], [3, 4, 5], [6, 7, 8]]
    for machine in found.values():
        is_streaming = machine["bytes_read"] > machine["expert_bytes"]
        assert machine["misses"] > 0 and is_streaming == (mib is not None)


def test_a_plain_server_stands_beside_a_worker(deep, in_thirds):
    with Device(None) as plain, Worker(deep, 5) as worker:
        for order in ([plain, worker], [worker, plain]):
            with cached(deep, 5, *split(order, 3, 3), "--metrics") as server:
                assert talk(server) == in_thirds
                assert list(machines(server)) == ["local", worker.address]
                assert re.search(rf'machine_misses_total{{machine="{worker.address}"}} [1-9]', server.ok("/metrics"))


def test_a_worker_serves_stock_as_a_plain_server_would(deep, in_thirds):
    with Worker(deep, 1) as one, Worker(deep, 1) as two, stock(deep, *split([one, two], 3, 3)) as server:
        assert talk(server) == in_thirds


def test_with_llama_servers_own_defaults_the_workers_take_every_layer(deep):
    with Device(None) as one, Device(None) as two, stock(deep, "--rpc", f"{one.address},{two.address}") as server:
        truth = talk(server)
    with (
        Worker(deep, 8) as one,
        Worker(deep, 8) as two,
        cached(deep, None, "--rpc", f"{one.address},{two.address}") as server,
    ):
        assert talk(server) == truth
        assert list(machines(server)) == [one.address, two.address]


@pytest.mark.full
@pytest.mark.parametrize(
    "flags", [["-fa", "off"], ["-ctk", "q8_0", "-ctv", "q8_0"], ["-np", 2, "-kvu"], ["--check-tensors"]], ids=str
)
def test_with_other_flags_and_threads(deep, flags):
    truth = on_plain_servers(deep, [5], *flags, *SMALL_BATCHES, threads=2)
    with Worker(deep, 9, "-t", 2) as worker, cached(deep, 9, *split([worker], 5), *flags, *SMALL_BATCHES) as server:
        assert talk(server) == truth


def test_with_an_adapter(deep, tmp_path):
    lora = ["--lora", write_lora(tmp_path / "lora.gguf", DEEP)]
    with Worker(deep, 5) as worker, cached(deep, 5, *split([worker], 5), *lora) as server:
        assert talk(server) == on_plain_servers(deep, [5], *lora)


@pytest.mark.full
@pytest.mark.parametrize("name", ["gpt-oss", "qwen35moe", "deepseek4"])
def test_other_architectures(generator, tmp_path, name):
    model, *_ = generate(generator, tmp_path, f"^{name}$", deep=True)
    flags = ["-c", 256, *SMALL_BATCHES]

    def requests(server):
        return [server.complete(prompt(length)) for length in (3, 210)]

    with Worker(model) as worker, cached(model, None, *split([worker], 2), *flags) as server:
        assert requests(server) == on_plain_servers(model, [2], *flags, requests=requests)
        assert machines(server)[worker.address]["misses"] > 0


def test_with_an_mtp_head_on_the_worker(generator, tmp_path):
    model, flags = with_mtp_block(generator, tmp_path, deep=True)
    flags += ["-c", 256, "--spec-type", "draft-mtp", "--spec-draft-p-min", 0, *SMALL_BATCHES]

    def after_a_long_prompt(server):
        return server.generate(prompt(210), 8, n_probs=0, return_tokens=True)["tokens"]

    with Worker(model) as worker, cached(model, None, *split([worker], 3), *flags) as server:
        assert drafted(server) == on_plain_servers(model, [3], *flags, requests=drafted)
        # One context's buffer now grows, and the worker drops the other's graph. Stock aborts there over RPC.
        with stock(model, *flags) as local:
            assert after_a_long_prompt(server) == after_a_long_prompt(local)


@pytest.mark.full
def test_granite():
    with Worker(GRANITE, 300) as worker, cached(GRANITE, 300, *split([worker], 12)) as server:
        assert talk(server) == on_plain_servers(GRANITE, [12])


@pytest.mark.parametrize("local_layers", [0, 1, 4])
def test_a_long_prompt_reads_each_expert_once_on_every_machine(deep, local_layers):
    def requests(server):
        return server.complete(prompt(600), 1)

    remote_layers = DEEP.layers - local_layers
    with (
        Worker(deep, 12) as worker,
        Relay(worker) as relay,
        cached(deep, 10, *split([relay], remote_layers), *SMALL_BATCHES) as server,
    ):
        assert requests(server) == on_plain_servers(deep, [remote_layers], *SMALL_BATCHES, requests=requests)
        assert "one pass for 600 tokens" in server.log
        for machine in machines(server).values():
            assert 0 < machine["bytes_read"] <= machine["expert_bytes"]


def traffic(model, layers, tokens=20):
    """The bytes at start, and the bytes and round trips for each decoded token."""
    with Worker(model, 1) as worker, Relay(worker) as relay, cached(model, 1, *split([relay], layers)) as server:
        at_start = relay.bytes
        costs = []
        for count in (2, 2, 2 + tokens):
            before = relay.bytes, relay.round_trips
            server.complete([5], count)
            costs.append((relay.bytes - before[0], relay.round_trips - before[1]))
        expert_bytes = machines(server)[relay.address]["expert_bytes"]
    per_token = [(longer - shorter) / tokens for shorter, longer in zip(costs[1], costs[2], strict=True)]
    return at_start / expert_bytes, *per_token


def test_no_expert_crosses_the_network_and_round_trips_do_not_grow_with_the_layers(deep):
    for layers in (2, 8):
        share_at_start, bytes_per_token, round_trips = traffic(deep, layers)
        assert share_at_start < 0.5 and bytes_per_token < 10_000
        assert 2 <= round_trips < 2.5


def test_any_copy_of_the_same_weights_passes(deep, in_thirds, tmp_path):
    copy = shutil.copyfile(deep, tmp_path / "another name.gguf")
    os.utime(copy, (1, 1))
    assert command("repack", deep, tmp_path / "packed.gguf").returncode == 0
    first, *_, last = shards_of(deep, tmp_path)
    first.unlink()
    for models in ([copy, last], [tmp_path / "packed.gguf", deep]):
        with (
            Worker(models[0], 5) as one,
            Worker(models[1], 5) as two,
            cached(deep, 5, *split([one, two], 3, 3)) as server,
        ):
            assert talk(server) == in_thirds
    with Worker(last, 5) as worker:
        assert re.search(r"part-\S+ and the shards beside it lack", refusal(cached(deep, 5, *split([worker], 9))))


def test_one_changed_byte_is_refused_by_name_even_after_the_digests_are_kept(deep, tmp_path):
    copy = shutil.copyfile(deep, tmp_path / "copy.gguf")
    with Worker(copy, 5) as worker:
        for _ in range(2):
            with cached(deep, 5, *split([worker], 3)):
                pass
        assert worker.log.count("to compare the machines' copies") == 1
        times = copy.stat()
        with copy.open("r+b") as file:
            file.seek(-100_001, os.SEEK_END)
            byte = file.read(1)[0]
            file.seek(-100_001, os.SEEK_END)
            file.write(bytes([byte ^ 1]))
        os.utime(copy, ns=(times.st_atime_ns, times.st_mtime_ns))
        log = refusal(cached(deep, 5, *split([worker], 3)))
    assert re.search(rf"worker {worker.address}: {copy} differs from {deep} in blk\.8\.ffn_\w+_exps", log)


def test_another_model_is_refused_by_name(deep, tmp_path):
    other = write_model(tmp_path / "other.gguf", Shape(layers=9, experts=8))
    with Worker(other, 5) as worker:
        assert f"{other} is another model or quantisation" in refusal(cached(deep, 5, *split([worker], 3)))
