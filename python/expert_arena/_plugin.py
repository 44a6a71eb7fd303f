"""Loading the library into llama-cpp-python's ggml. src/plugin/handshake.rs has the other side."""

import ctypes
import functools
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from ._files import LIBRARY

VARIABLE = "EXPERT_ARENA_PLUGIN"
VERDICT_PREFIX = "expert-arena verdict: "
REPORT_JSON = 0
SELF_TEST_PATIENCE_S = 120


class Unsupported(RuntimeError):
    """This llama-cpp-python cannot take the plug-in, or a setting is wrong. The message says which."""


def _flags(settings: Mapping[str, object]) -> Iterator[str]:
    for name, value in settings.items():
        if isinstance(value, bool):
            yield f"--expert-cache-{name}" if value else f"--no-expert-cache-{name}"
        elif isinstance(value, (list, tuple)):
            yield from (f"--expert-cache-{name}={item}" for item in value)
        elif value is not None:
            yield f"--expert-cache-{name}={value}"


def _instructions(flags: list[str], proven_layout: object) -> str:
    return json.dumps({"flags": flags, "proven_layout": proven_layout})


def _ggml_of_llama() -> Any:
    """A wheel has a copy of ggml under each of its names, and `_ggml` opens one that llama.cpp does not use."""
    if sys.platform == "win32":
        # There it has one name, and a function cannot be found through a library that imports it.
        from llama_cpp import _ggml

        return _ggml.libggml
    from llama_cpp import llama_cpp as bindings

    return bindings._lib


@functools.cache
def load() -> None:
    load_backend = _ggml_of_llama().ggml_backend_load
    load_backend.argtypes = [ctypes.c_char_p]
    load_backend.restype = ctypes.c_void_p
    if not load_backend(os.fsencode(LIBRARY)):
        raise Unsupported(f"llama-cpp-python did not load {LIBRARY}")


def _prove(flags: list[str]) -> object:
    """The host's layout, once the plug-in has passed its self-test in a process of its own."""
    paths = os.pathsep.join(sys.path)
    environment = {**os.environ, VARIABLE: _instructions(flags, None), "PYTHONPATH": paths}
    command = [sys.executable, "-c", f"import {__name__} as plugin; plugin.load()"]
    done = subprocess.run(
        command, env=environment, capture_output=True, errors="replace", timeout=SELF_TEST_PATIENCE_S, check=False
    )
    lines = [line for line in done.stdout.splitlines() if line.startswith(VERDICT_PREFIX)]
    verdict = json.loads(lines[-1].removeprefix(VERDICT_PREFIX)) if lines else None
    if not isinstance(verdict, dict):
        raise Unsupported(f"the plug-in's self-test did not finish (status {done.returncode}): {done.stderr[-2000:]}")
    if "refusal" in verdict:
        raise Unsupported(f"the cache is not on in llama-cpp-python: {verdict['refusal']}")
    return verdict["proven_layout"]


def _report() -> "bytes | None":
    """None while no model is cached."""
    text = ctypes.c_char_p()
    status = ctypes.CDLL(str(LIBRARY)).expert_arena_plugin_report(REPORT_JSON, ctypes.byref(text))
    return text.value if status == 0 else None


def _has_load_mode(bindings: Any) -> bool:
    """From 0.3.35 on, it has taken the place of `use_mmap`. ctypes would take either name, and ignore the wrong one."""
    fields = {field[0] for field in bindings.llama_model_params._fields_}
    if not fields & {"load_mode", "use_mmap"}:
        raise Unsupported("this llama-cpp-python has no known way to load a model without mapping it")
    return "load_mode" in fields


def _unmapped_mode(bindings: Any, mode: int) -> int:
    unmapped: dict[int, int] = {
        bindings.LLAMA_LOAD_MODE_AUTO: bindings.LLAMA_LOAD_MODE_DIRECT_IO,
        bindings.LLAMA_LOAD_MODE_MMAP: bindings.LLAMA_LOAD_MODE_DIRECT_IO,
        bindings.LLAMA_LOAD_MODE_MMAP_MLOCK: bindings.LLAMA_LOAD_MODE_MLOCK,
    }
    return unmapped.get(mode, mode)


@functools.cache
def _keep_the_cached_model_unmapped() -> None:
    """llama.cpp reads the whole of a model that it maps, and maps by default."""
    from llama_cpp import llama_cpp as bindings

    has_load_mode = _has_load_mode(bindings)
    load_model = bindings.llama_model_load_from_file

    def load_unmapped(path: bytes, parameters: Any) -> Any:
        # A second model is not cached, and is better off mapped.
        if _report() is not None:
            return load_model(path, parameters)
        if has_load_mode:
            parameters.load_mode = _unmapped_mode(bindings, parameters.load_mode)
        else:
            parameters.use_mmap = False
        return load_model(path, parameters)

    bindings.llama_model_load_from_file = load_unmapped


def enable(**settings: object) -> None:
    """Turns the cache on for the next `llama_cpp.Llama`. One model is cached at a time.

    Settings are the `--expert-cache-` flags: `l2_mib=6000`, `ssd=["/a", "/b"]`, `prefetch=False`, `listen=9932`.
    """
    flags = list(_flags(settings))
    layout = _prove(flags)
    _keep_the_cached_model_unmapped()
    os.environ[VARIABLE] = _instructions(flags, layout)
    load()


def stats() -> dict[str, Any]:
    """The counters of `GET /expert-cache`. It is empty until a cached model has computed something."""
    counters: dict[str, Any] = json.loads(_report() or "{}")
    return counters
