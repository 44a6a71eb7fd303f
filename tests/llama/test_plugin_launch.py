"""`expert-arena run`, and the other commands with an unpatched host."""

import json
import os
import re
import socket
import subprocess
import urllib.error
import urllib.request

import pytest
from c_programs import preloadable
from command import command, complaint, report
from models import Shape, write_model
from places import COMMAND, HOST, ROOT, SOURCE, STOCK
from plugin import PluginServer
from serving import Server, TypedServer, conversation, prompt, refusal

import harness.server
from harness.server import LOOPBACK

SERVER = STOCK / "llama-server"
LIBRARY = HOST / "libexpert_arena.so"


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def test_every_flag_of_the_patched_host_is_taken_or_refused_by_name():
    help_of = {host: subprocess.check_output([host / "llama-server", "--help"], text=True) for host in (HOST, STOCK)}
    flags = {
        host: set(re.findall(r"^(?:-\S+, +)*?(--[a-z][\w-]+)", text, re.MULTILINE)) for host, text in help_of.items()
    }
    ours = flags[HOST] - flags[STOCK] - {"--expert-cache-version"}
    assert len(ours) > 25
    for flag in ours:
        message = complaint("run", "/bin/true", flag)
        assert (
            "does not load" in message
            or f"{flag}: expected a value" in message
            or (f"{flag}: this flag needs the patched llama.cpp, which `expert-arena setup` builds" in message)
        )


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--expert-cache-kernel", "fast"], "fast needs the patched llama.cpp"),
        (["--expert-cache-l2-mb", 5], "--expert-cache-l2-mb: there is no such flag"),
        (["--expert-cache-l2-mib", "lots"], 'got "lots"'),
        (["--expert-cache-ssd-mib", 5], "--expert-cache-ssd-mib needs a directory"),
        (["--expert-cache-listen", "0.0.0.0:9932"], "not a loopback address"),
        (["--expert-cache-warm=1"], "it takes no value"),
    ],
)
def test_bad_flags(words, cause):
    assert cause in complaint("run", SERVER, *words)


def test_flags_go_anywhere_and_variables_count(tiny, truth):
    words = [COMMAND, "run", "--expert_cache_l2_mib=2", SERVER, "-m", tiny, "--no-expert-cache-warm", "-t", 2]
    variables = {"LLAMA_ARG_EXPERT_CACHE_L2_MIB": "5", "LLAMA_ARG_EXPERT_CACHE_MEMORY_REPORT": "1"}
    with harness.server.Server([*words, "--no-repack", "-c", 1024, "-np", 1], os.environ | variables) as server:
        assert conversation(server) == truth
        assert re.search("Added --load-mode (dio|none) --no-warmup -otd", server.log)
        assert "`-b 4096 -ub 4096` reads less" in server.log
        assert "budget 2 MiB" in server.log and "smallest budget is" in server.log


def test_a_users_own_choices_stay_and_a_mapped_model_is_named(tiny, truth):
    with PluginServer(tiny, 2, "-lm", "mmap", "-ub", 512) as server:
        assert conversation(server) == truth
        assert "Added --no-warmup" in server.log and "reads less" not in server.log
        assert "the host has mapped the model" in server.log


def test_a_loader_that_reads_the_experts_is_named(tiny, truth):
    with PluginServer(tiny, 2, "--check-tensors") as server:
        assert conversation(server) == truth
        assert "loader reads the experts after all" in server.log


@pytest.mark.parametrize(
    ("strangeness", "cause"),
    [
        ("layout", "has the layout v3/8/14/16/15/400"),
        ("crash", "crashed in the plug-in's self-test"),
        ("bits", "self-test failed"),
    ],
)
def test_a_strange_host_is_refused(tiny, tmp_path, strangeness, cause):
    library = preloadable("strange_host.c", tmp_path)
    message = complaint("run", SERVER, "-m", tiny, LD_PRELOAD=library, STRANGE=strangeness)
    assert str(SERVER) in message and cause in message and "b5649" in message and "`expert-arena setup`" in message


def test_a_host_that_ignores_the_plugin_never_starts(tiny, tmp_path):
    deaf = script(tmp_path / "llama-server", f'unset GGML_BACKEND_PATH; exec {SERVER} "$@"')
    assert "does not load the back end" in complaint("run", deaf, "-m", tiny)
    (problem,) = [
        found for found in report("doctor", "--programs", tmp_path)["problems"] if "llama" in found["problem"]
    ]
    assert "cannot take the plug-in" in problem["problem"]


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """Upstream's one program for everything, on the stock libraries."""
    program = tmp_path_factory.mktemp("llama") / "llama"
    sources = [SOURCE / "app/llama.cpp", ROOT / "tests/support/absent_verbs.cpp"]
    includes = [f"-I{SOURCE / name}" for name in ("include", "ggml/include", "common")]
    verbs = [f"-lllama-{verb}-impl" for verb in ("server", "cli", "bench", "quantize", "perplexity")]
    libraries = [f"-L{STOCK}", f"-Wl,-rpath,{STOCK}", *verbs, "-lllama-common", "-lllama"]
    subprocess.run(["c++", "-std=c++17", *includes, *sources, "-o", program, *libraries], check=True)
    return program


def test_llama_takes_the_plugin_after_its_verb(llama, tiny, truth, tmp_path):
    with TypedServer([COMMAND, "run", llama, "serve", "-m", tiny, "-t", 2, "-c", 1024, "-np", 1]) as server:
        assert conversation(server) == truth
        assert "has 9 tensors of experts" in server.log and "warning: expert cache" not in server.log
    bench = command("run", llama, "bench", "-m", tiny, "-p", 8, "-n", 2, "-r", 1, EXPERT_ARENA_CACHE=str(tmp_path))
    assert bench.returncode == 0 and "has 9 tensors of experts" in bench.stderr, bench.stderr


def test_a_verb_that_loads_no_model_is_not_run_even_to_test_it(tmp_path):
    llama = script(tmp_path / "llama", f"touch {tmp_path}/ran")
    assert "only with one of these first: serve" in complaint("run", llama, "update")
    assert not (tmp_path / "ran").exists()


def test_a_static_llama_is_named(tiny, tmp_path):
    llama = tmp_path / "llama"
    subprocess.run(["cc", ROOT / "tests/support/static_host.c", "-o", llama], check=True)
    message = complaint("run", llama, "serve", "-m", tiny)
    assert "it is a static build" in message and "install script" in message


def test_an_ollama_with_a_llama_server_of_its_own_never_starts(tmp_path):
    runner = 'echo "Error: unknown runner engine, expected --mlx-engine" >&2; exit 1'
    ollama = script(tmp_path / "ollama", f'if [ "$1" = runner ]; then {runner}; fi; touch {tmp_path}/ran')
    assert "From 0.30 on, ollama starts a llama-server of its own" in complaint("run", ollama, "serve")
    assert not (tmp_path / "ran").exists()


def test_the_plugin_trusts_only_the_layout_that_was_tested():
    def load(**variables):
        environment = os.environ | {"GGML_BACKEND_PATH": str(LIBRARY)} | variables
        return subprocess.run([SERVER, "--list-devices"], env=environment, capture_output=True, text=True, check=False)

    by_hand = load()
    assert "has not tested this host" in by_hand.stderr and "ExpertArena" not in by_hand.stdout
    another = load(EXPERT_ARENA_PLUGIN=json.dumps({"flags": [], "proven_layout": "v1/6/9/13/15/368"}))
    assert another.returncode == 1 and "but the one that was tested had v1" in another.stderr


def test_a_budget_that_is_too_small_stops_the_start(tmp_path):
    model = write_model(tmp_path / "model.gguf", Shape(expert_width=2048))
    assert re.search(r"--expert-cache-l2-mib: .*\d+ MiB", refusal(PluginServer(model, 1)))


def test_a_file_that_could_be_another_is_refused(tiny, tiny_copy):
    holding_a_copy = ["sh", "-c", f'exec "$@" 9<{tiny_copy}', "sh"]
    assert "as the host has both open" in refusal(PluginServer(tiny, 2, wrapper=holding_a_copy))


def test_a_dense_model_is_not_passed_off_as_cached(tmp_path):
    model = write_model(tmp_path / "dense.gguf", Shape(experts=0, top_k=0))
    with Server(STOCK, model) as plain, PluginServer(model, 2) as server:
        assert conversation(server) == conversation(plain)
        assert "nothing is cached" in server.log


def test_the_other_programs(tiny, tmp_path):
    def command_line(program, *arguments):
        return [STOCK / program, "-m", tiny, "-t", 2, *arguments]

    def run_cached(*words):
        done = command("run", *command_line(*words), "--expert-cache-l2-mib", 1, EXPERT_ARENA_CACHE=str(tmp_path))
        assert done.returncode == 0 and "has 9 tensors of experts" in done.stderr, done.stderr
        return done.stdout + done.stderr

    def run_plain(*words):
        done = subprocess.run(list(map(str, command_line(*words))), capture_output=True, text=True, check=True)
        return done.stdout + done.stderr

    def run(*words):
        return run_cached(*words), run_plain(*words)

    (tmp_path / "text").write_text("Some words, over and over. " * 300)
    # The logits are compared, as the program can exit before its logging thread has printed the perplexity.
    logits = tmp_path / "logits"
    text = ["-f", tmp_path / "text", "-c", 64, "--chunks", 2]
    perplexity = ["llama-perplexity", "--no-repack", *text, "--save-all-logits", logits]
    run_cached(*perplexity)
    cached = logits.read_bytes()
    logits.unlink()
    run_plain(*perplexity)
    plain = logits.read_bytes()
    assert len(plain) > 10_000
    assert cached == plain
    assert "tg4" in run("llama-bench", "-p", 16, "-n", 4, "-r", 1)[0]
    outputs = run("llama-cli", "--no-repack", "-c", 512, "-p", "Hi", "-n", 6, "--temp", 0, "-st", "--simple-io")
    cached, plain = (re.search(r"> Hi(.*?)\[ Prompt", output, re.DOTALL)[1] for output in outputs)
    assert cached == plain and cached.strip()


def test_counters_metrics_and_the_page(tiny):
    def get(route, **options):
        try:
            with LOOPBACK.open(urllib.request.Request(server.cache_url + route, **options)) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            return error.status, error.read().decode()

    with PluginServer(tiny, 2) as server:
        server.complete(prompt(3))
        port = int(server.cache_url.rpartition(":")[2])
        with socket.create_connection(("127.0.0.1", port)):
            assert "expert_cache_" in get("/metrics")[1]
        assert len(json.loads(get("/expert-cache/map")[1])["layers"]) == 3
        assert "<title>Expert cache" in get("/")[1]
        assert "tiny.gguf" in get("/v1/models")[1]
        assert get("/expert-cache", headers={"Host": f"example.org:{port}"})[0] == 403
        assert get("/expert-cache", method="DELETE")[0] == 405
        assert get("/absent")[0] == 404
        assert "cannot listen on" in complaint("run", SERVER, "--expert-cache-listen", port)


def test_doctor_says_that_a_host_is_supported():
    found = report("doctor", "--programs", STOCK)
    assert found["host"]["plugin_layout"] and not [item for item in found["problems"] if "llama" in item["problem"]]


def test_serve_takes_a_llama_that_has_no_llama_server(llama, tiny, tmp_path):
    environment = {"PATH": str(llama.parent), "EXPERT_ARENA_CACHE": str(tmp_path)}
    with harness.server.Server([COMMAND, "serve", tiny, "--", "-t", 2], environment) as server:
        assert f"Using {llama} with the cache as a plug-in" in server.log and "has 9 tensors" in server.log


def test_serve_and_demo_take_the_llama_cpp_on_the_path(tiny, truth, tmp_path):
    environment = os.environ | {"PATH": f"{STOCK}:{os.defpath}", "EXPERT_ARENA_CACHE": str(tmp_path)}
    environment.pop("EXPERT_ARENA_HOST", None)
    words = [COMMAND, "serve", tiny, "--", "--no-repack", "-t", 2, "-c", 1024, "-np", 1]
    with harness.server.Server(words, environment) as server:
        assert conversation(server) == truth
        assert f"Using {SERVER} with the cache as a plug-in" in server.log and "has 9 tensors" in server.log
    demo = command("demo", "--prompt", "Say only: yes", "--programs", STOCK)
    assert demo.returncode == 0 and "with a hit rate of" in demo.stdout, demo.stderr


def test_a_back_end_of_the_users_own_is_not_silently_replaced():
    message = complaint("run", STOCK / "llama-server", "--version", GGML_BACKEND_PATH="/opt/libggml-mine.so")
    assert "GGML_BACKEND_PATH already names /opt/libggml-mine.so" in message
