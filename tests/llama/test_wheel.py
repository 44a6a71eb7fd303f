"""The wheel is all that `serve` needs."""

import sys
import zipfile

import pytest
from places import HOST, STOCK
from remote import DeviceSize
from serving import TypedServer
from staged import TARGET, stage_native_host

from harness.server import Refused
from harness.shell import output
from release import wheel, wheel_check


@pytest.fixture
def staged(tmp_path):
    return stage_native_host(tmp_path / "staged")


def test_it_has_the_archives_programs_and_licences_and_serves_with_no_compiler(staged, tmp_path):
    (staged / "bin/a-later-program").write_text("#!/bin/sh\n")
    built = wheel.write(TARGET, staged, tmp_path)
    with zipfile.ZipFile(built) as archive:
        held = {"/".join(name.split("/")[1:]) for name in archive.namelist()}
    wanted = {f"{part}/{path.name}" for part in ("bin", "licenses") for path in (staged / part).iterdir()}
    assert wanted <= held
    wheel_check.serve_from(built)


@pytest.mark.full
def test_its_server_gives_way_to_a_build_from_setup_and_to_a_gpu_on_path(staged, tiny, tmp_path):
    packages = tmp_path / "packages"
    built = wheel.write(TARGET, staged, tmp_path)
    output(sys.executable, "-m", "pip", "install", "--no-index", "--target", packages, built)
    cache = tmp_path / "cache"
    variables = {"PYTHONPATH": str(packages), "PATH": str(STOCK), "EXPERT_ARENA_CACHE": str(cache)}

    def log_of_serve(**more):
        with TypedServer([sys.executable, "-m", "expert_arena", "serve", tiny], variables | more) as server:
            return server.log

    assert f"Using {packages}/expert_arena/bin/llama-server" in log_of_serve()
    with DeviceSize(tmp_path, 4096).device() as device:
        assert f"Using {STOCK}/llama-server" in log_of_serve(LLAMA_ARG_RPC=device.address)
    cache.mkdir(exist_ok=True)
    (cache / "host").symlink_to(HOST.parent)
    assert f"Using {cache}/host/bin/llama-server" in log_of_serve()


@pytest.mark.full
def test_the_check_refuses_a_wheel_without_the_server(staged, tmp_path):
    (staged / "bin/llama-server").unlink()
    with pytest.raises(Refused, match="compiler is needed"):
        wheel_check.serve_from(wheel.write(TARGET, staged, tmp_path))
