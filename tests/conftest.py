import os
import shutil
import subprocess

import places
import pytest
from c_programs import preloadable
from models import Shape, write_model
from serving import conversation, stock

from harness.architectures import build_generator


def pytest_sessionstart():
    # Tests run side by side, and a thread that spins at a barrier would hold up the one that it waits for.
    os.environ["GOMP_SPINCOUNT"] = "1000"
    for needed in (places.HOST / "llama-server", places.STOCK / "llama-server", places.GRANITE):
        if not needed.exists():
            pytest.exit(f"{needed} is missing: run ci/test")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """48 experts of 204 KiB, so a budget of 1 MiB holds four and 5 MiB holds half."""
    return write_model(tmp_path_factory.mktemp("tiny") / "tiny.gguf", Shape())


@pytest.fixture(scope="session")
def truth(tiny):
    with stock(tiny) as server:
        return conversation(server)


@pytest.fixture
def tiny_copy(tiny, tmp_path):
    return shutil.copyfile(tiny, tmp_path / "copy.gguf")


@pytest.fixture(scope="session")
def generator(tmp_path_factory):
    return build_generator(places.SOURCE, places.STOCK, tmp_path_factory.mktemp("generator"))


@pytest.fixture(scope="session")
def shim(tmp_path_factory):
    return preloadable("faulty_reads.c", tmp_path_factory.mktemp("shim"))


@pytest.fixture
def fault(shim, tmp_path):
    """The file that names the fault, and the environment that makes a server obey it."""
    return tmp_path / "fault", {"LD_PRELOAD": str(shim), "FAULT_FILE": str(tmp_path / "fault")}


@pytest.fixture
def shards(tiny, tmp_path):
    split = [places.STOCK / "llama-gguf-split", "--no-tensor-first-split", "--split-max-tensors", "10"]
    subprocess.run([*split, tiny, tmp_path / "part"], check=True, capture_output=True)
    return sorted(tmp_path.glob("part-*.gguf"))


@pytest.fixture
def small_disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=2m", "none", tmp_path]
    mounted = subprocess.run(mount, check=False, capture_output=True)
    if mounted.returncode != 0:
        pytest.skip("a file system cannot be mounted here")
    yield tmp_path
    subprocess.run(["umount", tmp_path], check=True)
