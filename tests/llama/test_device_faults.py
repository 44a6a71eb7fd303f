"""What a device is left to compute from when a read fails."""

import shlex

from c_programs import preloadable
from models import Shape
from places import STOCK
from remote import placement
from serving import cached, completion_request, prompt, stock

from harness.rpc import RpcDevice

PARTS = ("gate", "up", "down")


def logging_device(folder, log):
    """A device that writes each command that it is sent to `log`."""
    script = folder / "rpc-server"
    server = shlex.quote(str(STOCK / "ggml-rpc-server"))
    script.write_text(f'#!/bin/sh\nGGML_RPC_DEBUG=2 exec {server} "$@" 2>{shlex.quote(str(log))}\n')
    script.chmod(0o755)
    return RpcDevice(script, threads=1)


def zeroed_tensors(log):
    return [line for line in log.read_text().splitlines() if line.startswith("[memset_tensor]")]


def test_a_read_fault_in_prefill_zeroes_every_copy_of_experts(tiny, tmp_path):
    """The first op to fail has copied its hits, and has stale bytes where its misses should be."""
    fault = tmp_path / "fault"
    environment = {"LD_PRELOAD": preloadable("faulty_reads.c", tmp_path), "FAULT_FILE": str(fault)}
    log = tmp_path / "device.log"
    # With room for every expert, the op has one wave.
    flags = ["--expert-cache-l1-k", 12, "--no-expert-cache-prefetch", "--no-expert-cache-warm"]

    with logging_device(tmp_path, log) as device:
        with stock(tiny, *placement(device)) as server:
            truth = server.complete(prompt(70))
        with cached(tiny, 16, *placement(device), *flags, env=environment) as server:
            # This is the start of the long prompt, so that one has hits as well as misses.
            server.complete(prompt(70)[:2], 1)
            before = len(zeroed_tensors(log))

            fault.write_text("eio")
            status, reply = server.call("/completion", completion_request(prompt(70)))
            assert status == 500 and "stage read, layer 0," in reply["error"]["message"]

            # The device takes commands in order, so once this has been answered it has logged all the earlier ones.
            fault.unlink()
            assert server.complete(prompt(70)) == truth
            zeroed = "\n".join(zeroed_tensors(log)[before:])

    for layer in range(Shape().layers):
        for part in PARTS:
            assert f"blk.{layer}.ffn_{part}_exps" in zeroed
