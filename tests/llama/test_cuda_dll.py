"""Which ggml-cuda.dll may go into an archive."""

import json

import pytest

from harness.shell import Failure
from release import cuda_dll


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
