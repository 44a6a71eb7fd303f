"""The plug-in in programs that others built: conda-forge's llama.cpp, llama-cpp-python and ollama."""

import json
import os
import shutil
import subprocess
import sys
import urllib.error

import pytest
from granite import granite
from models import Shape, write_lora, write_model
from places import CACHE, COMMAND, ROOT, STOCK
from plugin import PluginServer, same_as_without
from serving import Server, budgets, completion_request, conversation, wait_until
from staged import TARGET, stage_native_host

from harness.server import LOOPBACK, free_port
from harness.shell import Failure
from release import conda, wheel

full = pytest.mark.full
OLDER_BUILDS = [pytest.param(build, marks=full) for build in (6441, 7423, 8646)]
QUESTION = (
    "Name the planets of the solar system in order, and say one thing about each of them that a child would like."
)
# It has tokens that older hosts know.
SHAPE = Shape(tokenizer="llama", vocabulary=512, expert_types=("Q8_0", "Q4_K", "F16", "Q8_0"))

PYTHON_USER = """
import hashlib, json, sys
import expert_arena, llama_cpp

if sys.argv[2] == "cached":
    for wrong in ({"l1_mib": 5}, {"l2_mib": "lots"}):
        try:
            expert_arena.enable(**wrong)
        except expert_arena.Unsupported as error:
            print(error, file=sys.stderr)
    expert_arena.enable(l2_mib=2, warm=False)
else:
    defaults = llama_cpp.llama_cpp.llama_model_default_params

    def without_repacking():
        parameters = defaults()
        parameters.use_extra_bufts = False
        return parameters

    llama_cpp.llama_cpp.llama_model_default_params = without_repacking
model = llama_cpp.Llama(sys.argv[1], n_threads=2, n_threads_batch=2, logits_all=True, verbose=False)
model.eval(list(range(3, 40)))
model.eval([7])
digest = hashlib.sha256(model.scores[:38].tobytes()).hexdigest()
is_mapped = sys.argv[1] in open("/proc/self/maps").read()
print(json.dumps({"logits": digest, "stats": expert_arena.stats(), "is_mapped": is_mapped}))
model.close()
assert expert_arena.stats() == {}
"""


def from_conda(name, *packages):
    os.environ.setdefault("EXPERT_ARENA_CACHE", str(CACHE))
    try:
        return conda.environment(name, *packages) / "bin"
    except Failure as error:
        pytest.skip(f"{name} cannot be had from conda-forge: {error}")


def llama_cpp(build):
    return STOCK if build == "pin" else from_conda(f"llama-b{build}", f"llama.cpp={build}=cpu*")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("hosts") / "model.gguf", SHAPE)


@pytest.mark.parametrize("build", [9222, *OLDER_BUILDS])
def test_a_generated_model_with_a_lora_and_a_read_fault(build, model, fault, tmp_path):
    programs = llama_cpp(build)
    flags = ["--lora", write_lora(tmp_path / "lora.gguf", SHAPE)]
    truth, _ = same_as_without(model, 2, flags, conversation, programs)
    with PluginServer(model, 2, *flags, programs=programs, env=fault[1]) as server:
        assert conversation(server) == truth
        fault[0].write_text("eio")
        assert server.call("/completion", completion_request(list(range(3, 70))))[0] == 500
        fault[0].unlink()
        assert build == 6441 or conversation(server) == truth
        assert "warning: expert cache" not in server.log


@pytest.mark.parametrize("build", ["pin", 9222, *OLDER_BUILDS])
def test_a_retry_after_a_fault_trusts_no_token_that_was_not_computed(build, model, fault):
    text = list(range(3, 170))
    with Server(llama_cpp(build), model) as server:
        truth = server.complete(text)
    with PluginServer(model, 2, programs=llama_cpp(build), env=fault[1]) as server:
        fault[0].write_text("eio")
        assert server.call("/completion", completion_request(text, cache_prompt=True))[0] == 500
        fault[0].unlink()
        if build == 6441:
            assert server.call("/completion", completion_request(text, cache_prompt=True))[0] == 500
            assert "too old to recover" in server.log
        else:
            assert server.complete(text, cache_prompt=True) == truth


@full
@pytest.mark.parametrize("quantisation", ["Q8_0", "Q4_K_M"])
@pytest.mark.parametrize("build", ["pin", 9222, *OLDER_BUILDS])
def test_granite(build, quantisation):
    path = granite(quantisation)
    with Server(llama_cpp(build), path) as server:
        truth = server.complete(QUESTION)
    for budget in ("smallest", "half"):
        with PluginServer(path, budgets(path)[budget], programs=llama_cpp(build)) as server:
            assert server.complete(QUESTION) == truth
            assert server.stats()["l2"]["evictions"] > 0


def llama_cpp_python_from_conda(venv):
    packages = ["llama-cpp-python=0.3.16", "llama.cpp=*=cpu*", "python=3.11", "pip"]
    python = from_conda("llama-cpp-python", *packages) / "python"
    subprocess.run([python, "-m", "venv", "--system-site-packages", venv], check=True)


def llama_cpp_python_of_the_pin(venv):
    """The pin is this package's own llama.cpp, so the stock libraries stand in for a long build."""
    version = json.loads((ROOT / "vendor/pin.json").read_text())["obtained_from"]["version"]
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    # pip would keep this wheel, which has no libraries, for whoever installs the package next.
    install = [venv / "bin/pip", "install", "--quiet", "--no-cache-dir", f"llama-cpp-python=={version}"]
    subprocess.run(install, env=os.environ | {"CMAKE_ARGS": "-DLLAMA_BUILD=OFF"}, check=True)
    (package,) = venv.glob("lib/*/site-packages/llama_cpp")
    # As in its wheel, each of a library's names is a copy and not a link.
    (package / "lib").mkdir()
    for library in [*STOCK.glob("libggml*.so*"), *STOCK.glob("libllama.so*")]:
        shutil.copy(library, package / "lib")


@pytest.mark.parametrize(
    "install", [llama_cpp_python_of_the_pin, pytest.param(llama_cpp_python_from_conda, marks=pytest.mark.full)]
)
def test_the_wheel_with_llama_cpp_python(model, tmp_path, install):
    install(tmp_path / "venv")
    programs = tmp_path / "venv/bin"
    built = wheel.write(TARGET, stage_native_host(tmp_path / "staged"), tmp_path)
    subprocess.run([programs / "pip", "install", "--quiet", "--no-index", built], check=True)

    def run(*words):
        environment = {"PATH": os.defpath, "HOME": str(tmp_path), "GOMP_SPINCOUNT": "1000"}
        done = subprocess.run(words, env=environment, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done

    plain, cached = (run(programs / "python", "-c", PYTHON_USER, model, mode) for mode in ("plain", "cached"))
    assert json.loads(cached.stdout)["logits"] == json.loads(plain.stdout)["logits"]
    assert json.loads(cached.stdout)["stats"]["l2"]["evictions"] > 0
    assert json.loads(plain.stdout)["is_mapped"] and not json.loads(cached.stdout)["is_mapped"]
    assert "needs the patched llama.cpp" in cached.stderr and 'got "lots"' in cached.stderr
    assert "warning: expert cache" not in cached.stderr
    assert str(tmp_path / "venv") in run(programs / "expert-arena", "run", STOCK / "llama-server", "--version").stderr


class Ollama:
    def __init__(self, home, *launcher, **variables):
        self.program = from_conda("ollama", "ollama=0.24.0=cpu*") / "ollama"
        self.address = f"127.0.0.1:{free_port()}"
        own = {"HOME": str(home), "OLLAMA_HOST": self.address, "OLLAMA_NO_CLOUD": "1"}
        self.environment = {"PATH": os.defpath} | own | variables
        self.log = home / f"{self.address}.log"
        with self.log.open("w") as log:
            words = [*launcher, self.program, "serve"]
            self.process = subprocess.Popen(words, env=self.environment, stdout=log, stderr=log)

    def __enter__(self):
        wait_until(lambda: "Listening on" in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()

    def generate(self, prompt=QUESTION):
        options = {"temperature": 0, "num_predict": 8, "num_thread": 2, "num_ctx": 512}
        request = {"model": "test", "prompt": prompt, "stream": False, "logprobs": True, "options": options}
        try:
            return json.load(LOOPBACK.open(f"http://{self.address}/api/generate", json.dumps(request).encode()))
        except urllib.error.HTTPError as error:
            return json.load(error)

    def create(self, path):
        recipe = self.log.with_name("Modelfile")
        recipe.write_text(f"FROM {path}\n")
        subprocess.run(
            [self.program, "create", "test", "-f", recipe], env=self.environment, check=True, capture_output=True
        )


@full
@pytest.mark.parametrize("quantisation", ["Q8_0", "Q4_K_M"])
def test_ollamas_llama_runner(tmp_path, quantisation):
    with Ollama(tmp_path) as ollama:
        ollama.create(granite(quantisation))
        truth = ollama.generate()["logprobs"]
    port = free_port()
    with Ollama(tmp_path, COMMAND, "run", "--expert-cache-l2-mib=300", f"--expert-cache-listen={port}") as ollama:
        assert ollama.generate()["logprobs"] == truth
        assert json.load(LOOPBACK.open(f"http://127.0.0.1:{port}/expert-cache"))["l2"]["evictions"] > 0
        assert "warning: expert cache" not in ollama.log.read_text()
        assert "use the baseline kernel" not in ollama.log.read_text()


@full
def test_a_model_on_ollamas_go_engine_still_loads_and_is_not_passed_off_as_cached(tmp_path):
    # Ollama gives its own engine the architectures and tokenizers that it has written for it.
    model = write_model(tmp_path / "qwen3moe.gguf", SHAPE)
    with Ollama(tmp_path, COMMAND, "run") as ollama:
        ollama.create(model)
        # That engine cannot tokenise with a generated vocabulary. With no prompt, it only loads the model.
        assert ollama.generate(prompt="")["done_reason"] == "load"
        assert "nothing is cached: ollama runs this model on its Go engine" in ollama.log.read_text()
