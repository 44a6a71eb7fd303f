"""RPC devices, and the flags that put a model on them."""

from places import STOCK

from harness.rpc import RpcDevice


class Device(RpcDevice):
    def __init__(self, threads=1):
        super().__init__(STOCK / "ggml-rpc-server", threads)


def endpoints(*devices):
    return ["--rpc", ",".join(device.address for device in devices), "-fa", "on", "--fit", "off"]


def placement(*devices):
    """Layers on the devices, experts in RAM."""
    return [*endpoints(*devices), "-ngl", 99, "-cmoe"]
