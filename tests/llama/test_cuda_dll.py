"""Which ggml-cuda.dll may go into an archive."""

import json
import shutil
import subprocess

import pytest

from harness.shell import Failure
from release import cuda_dll, gates, llama_build
from release.target import Target
from release.unpacked import Release

COMPILER = f"{llama_build.MINGW}-gcc-posix"


@pytest.fixture
def dll(tmp_path):
    path = tmp_path / cuda_dll.NAME
    path.write_bytes(b"MZ")
    cuda_dll.write_origin(path, {"nvcc": "13.3"}, {})
    return path


def change_origin(dll, **changes):
    record = dll.with_suffix(".json")
    record.write_text(json.dumps(json.loads(record.read_text()) | changes))


def test_it_must_come_with_its_own_origin(dll):
    assert cuda_dll.origin_of(dll, is_trial=False).toolchains == {"nvcc": "13.3"}
    dll.write_bytes(b"MZ, another")
    with pytest.raises(Failure, match="is not the file"):
        cuda_dll.origin_of(dll, is_trial=False)
    dll.with_suffix(".json").unlink()
    with pytest.raises(Failure, match="must say where"):
        cuda_dll.origin_of(dll, is_trial=False)


def test_it_must_be_of_the_pinned_commit(dll):
    change_origin(dll, llama_cpp_commit="0" * 40)
    with pytest.raises(Failure, match="and the pin is"):
        cuda_dll.origin_of(dll, is_trial=True)


def test_a_stand_in_goes_only_into_a_trial(dll):
    change_origin(dll, is_stand_in=True)
    assert cuda_dll.origin_of(dll, is_trial=True).is_stand_in
    with pytest.raises(Failure, match="needs --trial"):
        cuda_dll.origin_of(dll, is_trial=False)


@pytest.mark.skipif(not shutil.which(COMPILER), reason="MinGW is not installed")
def test_the_gate_names_a_function_that_the_archives_ggml_lacks(tmp_path):
    def compile_dll(name, text, *imported):
        (tmp_path / "source.c").write_text(text)
        subprocess.run([COMPILER, "-shared", tmp_path / "source.c", *imported, "-o", release.bin / name], check=True)
        return release.bin / name

    release = Release(Target("windows-cuda"), tmp_path, tmp_path / "no model")
    release.bin.mkdir()
    base = compile_dll("ggml-base.dll", "void ggml_old(void) {} void ggml_new(void) {}")
    backend = compile_dll(cuda_dll.NAME, "void ggml_new(void); void start(void) { ggml_new(); }", base)
    gates.check_imported_names(release, backend)
    compile_dll("ggml-base.dll", "void ggml_old(void) {}")
    with pytest.raises(Failure, match="needs ggml_new, which ggml-base.dll lacks"):
        gates.check_imported_names(release, backend)
