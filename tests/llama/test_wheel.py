"""The wheel is all that `serve` needs."""

import zipfile

import pytest
from staged import TARGET, stage_native_host

from harness.server import Refused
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
def test_the_check_refuses_a_wheel_without_the_server(staged, tmp_path):
    (staged / "bin/llama-server").unlink()
    with pytest.raises(Refused, match="compiler is needed"):
        wheel_check.serve_from(wheel.write(TARGET, staged, tmp_path))
