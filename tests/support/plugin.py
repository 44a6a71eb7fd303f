"""Unpatched hosts, started by `expert-arena run`."""

import json

from places import COMMAND, STOCK
from serving import Server

from harness.server import LOOPBACK, free_port


class PluginServer(Server):
    def __init__(self, model, mib, *flags, programs=STOCK, wrapper=(), **options):
        self.cache_url = f"http://127.0.0.1:{free_port()}"
        own = ["--expert-cache-listen", self.cache_url.removeprefix("http://")]
        if mib is not None:
            own += ["--expert-cache-l2-mib", mib]
        super().__init__(programs, model, *own, *flags, wrapper=[*wrapper, COMMAND, "run"], **options)

    def stats(self):
        with LOOPBACK.open(f"{self.cache_url}/expert-cache") as reply:
            return json.load(reply)


def same_as_without(model, mib, flags, requests, programs=STOCK):
    """Runs the same requests on one host, with and without the plug-in. Returns the answers and the cached server."""
    with Server(programs, model, *flags) as plain, PluginServer(model, mib, *flags, programs=programs) as server:
        answers = requests(plain)
        assert requests(server) == answers
        server.last_stats = server.stats()
    assert server.last_stats["l2"]["leases"] == 0 and server.last_stats["l2"]["misses"] > 0
    return answers, server
