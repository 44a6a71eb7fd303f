"""The C ABI and a generated model under AddressSanitizer and ThreadSanitizer. `ci/sanitizers` builds the programs."""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass

import pytest
from models import Shape, write_model
from places import CACHE, ROOT
from remote import Device, placement
from serving import Server, completion_request, conversation, prompt, wait_until
from stored_prompts import ask

from harness.shell import output

pytestmark = pytest.mark.full

CACHE_FLAGS = ["--expert-cache", "--expert-cache-l2-mib", 1]
UPSTREAMS_LEAKS = ROOT / "ci/sanitizers/leaks.supp"
INSTRUMENTED = ["libexpert_arena", "libggml-cpu", "libggml-rpc", "libllama", "libllama-common", "libllama-server-impl"]


@dataclass
class Sanitizer:
    name: str
    runtime: str

    @property
    def programs(self):
        return CACHE / "test" / self.name / "bin"

    def run_c(self, source, folder, argument):
        link = [f"-L{self.programs}", f"-Wl,-rpath,{self.programs}", "-lexpert_arena", "-pthread"]
        output("cc", "-g", f"-fsanitize={self.name}", "-Iinclude", source, "-o", folder / "program", *link)
        return subprocess.run([folder / "program", argument], capture_output=True, text=True, check=False)

    def answers(self, model, *flags, requests=conversation, env=None):
        """From a server in which the sanitizer finds nothing, and the cache's counters if it is on."""
        leaks = {"LSAN_OPTIONS": f"suppressions={UPSTREAMS_LEAKS}"}
        server = Server(self.programs, model, *flags, env=leaks | (env or {}))
        try:
            with server:
                answers = requests(server)
                status, stats = server.call("/expert-cache")
        finally:
            assert "Sanitizer" not in server.log, server.log
        assert "does not give this host's bits" not in server.log, "our kernels did not run"
        return answers, stats if status == 200 else None


@pytest.fixture(
    scope="module", params=[Sanitizer("address", "asan"), Sanitizer("thread", "tsan")], ids=["asan", "tsan"]
)
def sanitizer(request):
    return request.param


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its experts go through both families of our kernels, and through ggml's own."""
    shape = Shape(expert_types=("Q8_0", "Q4_K", "Q4_1", "MXFP4"))
    return write_model(tmp_path_factory.mktemp("sanitizers") / "model.gguf", shape)


@pytest.fixture(scope="module")
def uncached(sanitizer, model):
    answers, _ = sanitizer.answers(model)
    return answers


@pytest.mark.parametrize("library", INSTRUMENTED)
def test_it_is_instrumented(sanitizer, library):
    imports = output("nm", "--dynamic", "--undefined-only", sanitizer.programs / f"{library}.so")
    assert {"asan": "__asan_report_load8", "tsan": "__tsan_read8"}[sanitizer.runtime] in imports


def test_it_finds_a_fault_inside_the_library(sanitizer, tmp_path):
    done = sanitizer.run_c(ROOT / "tests/support/misuse.c", tmp_path, sanitizer.name)
    assert done.returncode != 0
    assert {"asan": "heap-use-after-free", "tsan": "data race"}[sanitizer.runtime] in done.stderr
    assert "expert_arena_multiply" in done.stderr


def test_the_c_example(sanitizer, tmp_path):
    done = sanitizer.run_c(ROOT / "tests/abi/example.c", tmp_path, tmp_path / "model")
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("2400 parts checked")


def test_the_c_abi_tests(sanitizer):
    runtime = output("cc", f"-print-file-name=lib{sanitizer.runtime}.so").strip()
    variables = {
        "EXPERT_ARENA_HOST": str(sanitizer.programs),
        # If ctypes loaded the library, glibc would free its thread-locals in a way that looks like a race.
        "LD_PRELOAD": f"{runtime} {sanitizer.programs / 'libexpert_arena.so'}",
        # Python never frees much of its own memory. The C example and the servers are checked for leaks.
        "ASAN_OPTIONS": "detect_leaks=0",
        "OPENBLAS_NUM_THREADS": "1",
    }
    # Capturing would swallow the sanitizer's report.
    pytest_command = [sys.executable, "-m", "pytest", "-q", "--capture=no", "-p", "no:cacheprovider", "tests/abi"]
    printed = output(*pytest_command, env=os.environ | variables)
    assert " passed" in printed
    assert "Sanitizer" not in printed, printed


def test_a_model_from_ram_and_ssd(sanitizer, model, uncached, tmp_path):
    ssd = ["--expert-cache-ssd", tmp_path, "--expert-cache-ssd-mib", 3]
    answers, stats = sanitizer.answers(model, *CACHE_FLAGS, *ssd)
    assert answers == uncached
    assert stats["l2"]["evictions"] > 0
    assert stats["ssd"]["writes"] > 0


def test_a_model_with_room_to_prefetch(sanitizer, model, uncached):
    answers, stats = sanitizer.answers(model, "--expert-cache", "--expert-cache-l2-mib", 5)
    assert answers == uncached
    assert stats["prefetch"]["issued"] > 0


def test_a_model_on_a_device(sanitizer, model):
    with Device() as device:
        truth, _ = sanitizer.answers(model, *placement(device))
        l1 = ["--expert-cache-l1-k", 6, "--demote-k-hot", "on"]
        answers, stats = sanitizer.answers(model, *placement(device), *CACHE_FLAGS, *l1)
    assert answers == truth
    assert stats["l1"]["demotions"] > 0


SMALL_BATCHES = ["-ub", 16, "-b", 48]


def two_turns(server):
    first = ask(server, prompt(150))
    ask(server, prompt(70, 5))
    return first, ask(server, prompt(150) + first.tokens + prompt(20, 1))


def test_one_pass_and_a_cancel_in_the_middle_of_one(sanitizer, tmp_path):
    def after_a_cancel(server):
        request = completion_request(prompt(900, 7), stream=True)
        with server.open("/completion", request):
            wait_until(lambda: "one pass for" in server.log)
        wait_until(lambda: "cancel task" in server.log)
        answers = two_turns(server)
        assert server.log.count("one pass for") > 2
        return answers

    deep = write_model(tmp_path / "deep.gguf", Shape(layers=8))
    truth, _ = sanitizer.answers(deep, *SMALL_BATCHES, requests=two_turns)
    cache = ["--expert-cache", "--expert-cache-l2-mib", 12, "--cache-ram", 64]
    assert sanitizer.answers(deep, *SMALL_BATCHES, *cache, requests=after_a_cancel)[0] == truth


def test_stored_prompts(sanitizer, model, tmp_path):
    def then_erased(server):
        answers = two_turns(server)
        server.ok("/slots/0?action=erase", {})
        return answers

    truth, _ = sanitizer.answers(model, requests=two_turns)
    keeping = ["--expert-cache-prompts", tmp_path, "--cache-ram", 0, "--slot-save-path", tmp_path]
    answers, stats = sanitizer.answers(model, *CACHE_FLAGS, *keeping, requests=then_erased)
    assert answers == truth and stats["prompts"]["hits"] == 1


def test_the_plug_in(sanitizer, model, uncached):
    """`run` would load its own library, which is not instrumented. So the handshake is made here."""

    def with_instructions(layout):
        instructions = {"flags": ["--expert-cache-l2-mib", "1"], "proven_layout": layout}
        library = sanitizer.programs / "libexpert_arena.so"
        return {"GGML_BACKEND_PATH": str(library), "EXPERT_ARENA_PLUGIN": json.dumps(instructions)}

    def through_the_plug_in(server):
        answers = conversation(server)
        assert "as a plug-in, has 9 tensors" in server.log
        return answers

    load_it = ["-otd", "^$=CPU"]
    # The self-test ends its process without freeing what it used.
    variables = os.environ | with_instructions(None) | {"ASAN_OPTIONS": "detect_leaks=0"}
    printed = output(sanitizer.programs / "llama-server", *load_it, "--version", env=variables)
    assert "Sanitizer" not in printed, printed
    layout = json.loads(re.search(r"verdict: (\{.*\})", printed)[1])["proven_layout"]
    flags = [*load_it, "--load-mode", "dio", "--no-warmup"]
    answers, _ = sanitizer.answers(model, *flags, requests=through_the_plug_in, env=with_instructions(layout))
    assert answers == uncached
