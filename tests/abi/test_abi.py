"""Bad arguments to the C ABI give error codes. The calls go through ctypes, as from any foreign host."""

import ctypes as c

import pytest
from places import HOST

OK, INVALID, LIMIT, TOO_SMALL, IO, STALE, ABI_MISMATCH = 0, 1, 2, 3, 5, 8, 11
U32, U64, POINTER = c.c_uint32, c.c_uint64, c.c_void_p


def tagged(**fields):
    class Tagged(c.Structure):
        _fields_ = [("size", U32), *fields.items()]

    return lambda **values: Tagged(**{"size": c.sizeof(Tagged)} | values)


Part = tagged(file=U32, offset=U64, stride=U64, bytes=U64)
Layer = tagged(block=U32, experts=U32, top_k=U32, parts=POINTER, part_count=U64)
Spec = tagged(paths=POINTER, path_count=U64, layers=POINTER, layer_count=U64, log=POINTER, log_user=POINTER)
CONFIG = {
    "policy": U32,
    "flags": U32,
    "timeout": U32,
    "budget": U64,
    "reserved": U64,
    "profile": POINTER,
    "trace": POINTER,
}
Config = tagged(**CONFIG)
library = c.CDLL(str(HOST / "libexpert_arena.so"))
library.expert_arena_last_error.restype = c.c_char_p


def call(name, *arguments):
    return getattr(library, f"expert_arena_{name}")(*arguments)


def open_model(path, handle, part=(), layer=(), spec=()):
    parts = Part(**{"stride": 4096, "bytes": 4096} | dict(part))
    layers = Layer(**{"experts": 8, "top_k": 2, "parts": c.addressof(parts), "part_count": 1} | dict(layer))
    paths = (c.c_char_p * 1)(bytes(path))
    whole = {"paths": c.addressof(paths), "path_count": 1, "layers": c.addressof(layers), "layer_count": 1}
    return call("model_open", c.byref(Spec(**whole | dict(spec))), c.byref(handle))


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model").write_bytes(b"".join(bytes([expert]) * 4096 for expert in range(8)))
    return tmp_path / "model"


@pytest.fixture
def handles(path):
    model, arena, session = POINTER(), POINTER(), POINTER()
    assert open_model(path, model) == OK
    assert call("new", model, c.byref(Config(budget=2 * 4096)), c.byref(arena)) == OK
    assert call("session_new", arena, c.byref(session)) == OK
    yield model, arena, session
    for name, handle in (("model_free", model), ("free", arena), ("session_free", session)):
        assert [call(name, handle), call(name, handle), call(name, None)] == [OK, STALE, OK]


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"spec": {"size": 0}}, INVALID),
        ({"spec": {"paths": None}}, INVALID),
        ({"spec": {"layers": 3}}, INVALID),
        ({"spec": {"layer_count": 0}}, LIMIT),
        ({"spec": {"layer_count": 1 << 60}}, LIMIT),
        ({"layer": {"experts": 0}}, LIMIT),
        ({"layer": {"experts": 1 << 31}}, LIMIT),
        ({"layer": {"experts": 9}}, IO),
        ({"layer": {"top_k": 9}}, LIMIT),
        ({"layer": {"part_count": 9}}, LIMIT),
        ({"part": {"file": 1}}, INVALID),
        ({"part": {"stride": 8}}, INVALID),
        ({"part": {"bytes": 1 << 40}}, LIMIT),
        ({"part": {"offset": (1 << 64) - 1}}, LIMIT),
    ],
    ids=str,
)
def test_a_bad_model(path, changes, code):
    assert open_model(path, POINTER(), **changes) == code and library.expert_arena_last_error()


def test_a_missing_file_or_a_folder(path):
    assert open_model(path.with_name("absent"), POINTER()) == IO and b"absent" in library.expert_arena_last_error()
    assert open_model(path.parent, POINTER()) == IO


def test_versions_and_struct_sizes(handles):
    assert [call("check_abi", call("abi_version") + more) for more in (0, 1)] == [OK, ABI_MISMATCH]
    newer, arena = tagged(**CONFIG, **{f"future{number}": U64 for number in range(20)}), POINTER()
    assert call("new", handles[0], c.byref(newer(future19=1)), c.byref(arena)) == ABI_MISMATCH
    assert call("new", handles[0], c.byref(newer()), c.byref(arena)) == OK and call("free", arena) == OK


def test_a_bad_arena(handles):
    for values, code in [({"policy": 99}, INVALID), ({"flags": 1 << 30}, INVALID), ({"budget": 4096}, TOO_SMALL)]:
        assert call("new", handles[0], c.byref(Config(**values)), c.byref(POINTER())) == code
    assert call("new", handles[0], c.byref(Config()), None) == INVALID
    assert call("new", handles[1], c.byref(Config()), c.byref(POINTER())) == STALE
    assert call("report", handles[1], 99, c.byref(POINTER())) == INVALID
    assert [call("report", POINTER(address), 0, c.byref(POINTER())) for address in (0, 7, 1 << 40)] == [1, 1, STALE]


def test_more_ssd_directories(handles, tmp_path):
    earlier = dict.fromkeys(("ssd", "ssd_budget", "host_memory", "available", "park_timeout"), U64)
    config, arena = tagged(**CONFIG, **earlier, more=POINTER, count=U64), POINTER()
    names = (c.c_char_p * 3)(bytes(tmp_path / "one"), bytes(tmp_path / "two"), None)

    def new(more, count):
        return call("new", handles[0], c.byref(config(more=more, count=count)), c.byref(arena))

    assert [new(None, 1), new(c.addressof(names), 3), new(c.addressof(names), 8)] == [INVALID, INVALID, LIMIT]
    assert b"more_ssd_directories" in library.expert_arena_last_error()
    assert new(c.addressof(names), 2) == OK and call("free", arena) == OK
    assert (tmp_path / "one/expert-arena-v1").is_dir() and (tmp_path / "two/expert-arena-v1").is_dir()


def test_bad_routes_and_leases(handles):
    _, arena, session = handles
    leases, count, data = c.POINTER(U32 * 4)(), U64(), POINTER()

    def route(*ids, layer=0, tokens=1):
        return call("route", session, layer, (c.c_int32 * 2)(*ids), U64(tokens), 2)

    def wave(parts=1):
        return call("wave", session, parts, c.byref(leases), c.byref(count), c.byref(U64()))

    def wait(lease, part=0):
        return call("wait", arena, (U32 * 4)(*lease), part, c.byref(data))

    assert wave() == INVALID
    assert [route(0, 8), route(-2, 0), route(0, 1, layer=1), route(0, 1, tokens=0)] == [INVALID] * 4
    assert route(0, 1, tokens=1 << 63) == LIMIT
    assert call("route", session, 0, POINTER(2), U64(1), 2) == INVALID
    assert [route(5, -1), wave(0), wave(2), wave(), count.value] == [OK, INVALID, INVALID, OK, 1]
    layer, expert, slot, generation = lease = tuple(leases[0])
    assert wait(lease) == OK and c.string_at(data, 4096) == b"\5" * 4096
    assert [wait(lease, 1), wait((9, *lease[1:])), wait((layer, 99, slot, generation))] == [INVALID] * 3
    assert [wait((layer, 4, slot, generation)), wait((layer, expert, 1 << 30, generation))] == [STALE] * 2
    assert call("forecast", session, None, U64(1), U64(4), U64(4)) == INVALID
    assert [call("end_step", session, 0), wait(lease)] == [OK, STALE]


PromptsSpec = tagged(directory=c.c_char_p, budget=U64, paths=POINTER, path_count=U64, log=POINTER, log_user=POINTER)
Prompt = tagged(setting=c.c_char_p, tokens=POINTER, token_count=U64, spans=POINTER, span_count=U64)


def test_a_stored_prompt_and_bad_calls_on_the_way(path):
    store, flag, count, found = POINTER(), U32(), U64(), c.POINTER(c.c_int32)()
    paths, tokens, spans = (c.c_char_p * 1)(bytes(path)), (c.c_int32 * 100)(*range(100)), (U32 * 2)(1, 100)
    state = c.create_string_buffer(5)

    def open_store(**changes):
        whole = {"directory": bytes(path.parent), "paths": c.addressof(paths), "path_count": 1}
        return call("prompts_open", c.byref(PromptsSpec(**whole | changes)), c.byref(store))

    def prompt(**changes):
        whole = {"tokens": c.addressof(tokens), "token_count": 100, "spans": c.addressof(spans), "span_count": 1}
        return c.byref(Prompt(**whole | {"setting": b"mine"} | changes))

    def save(occasion=0, **changes):
        return call("prompts_save", store, prompt(**changes), U64(5), occasion, None, c.byref(flag))

    assert [open_store(directory=None), open_store(path_count=0), open_store(directory=bytes(path))] == [1, 1, IO]
    assert open_store() == OK
    assert [save(9), save(2), save(setting=None), save(setting=b"\xff"), save(tokens=None)] == [INVALID] * 5
    assert [save(token_count=1 << 60), save(span_count=1 << 63)] == [LIMIT] * 2
    assert [save(), flag.value, call("prompts_write", store, None, U64(5), c.byref(count))] == [OK, 1, INVALID]
    assert [call("prompts_write", store, b"state", U64(5), c.byref(count)), count.value] == [OK, 5]
    assert [call("prompts_end", store, c.byref(flag)), flag.value] == [OK, 1]

    assert call("prompts_find", store, prompt(), None, c.byref(found), c.byref(count)) == OK
    assert found[: count.value] == list(tokens)
    assert [call("prompts_read", store, state, U64(size)) for size in (1 << 63, 6, 5)] == [INVALID, INVALID, OK]
    assert state.raw == b"state"
    assert call("prompts_report", store, 99, c.byref(POINTER())) == INVALID
    assert [call("prompts_free", store), call("prompts_free", store), save()] == [OK, STALE, STALE]
