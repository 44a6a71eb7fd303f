"""What a user has withheld never reaches the disk, and what they take back leaves it."""

import os
import struct
import time

import pytest
from command import complaint, report
from places import GRANITE
from serving import prompt, wait_until
from stored_prompts import OPENING, ask, ask_once, counters, entries, keeping, second_turn, wait_for_writes

SECRET = prompt(200, 9)


def is_on_disk(folder, tokens):
    stored = struct.pack(f"<{len(tokens)}i", *tokens)
    return any(stored in path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "later",
    [{"prompt": ""}, {"prompt": OPENING, "n_predict": 1}, {"prompt": OPENING + SECRET + OPENING}],
    ids=["empty", "its start", "too long to run"],
)
def test_no_later_request_stores_a_private_one(tiny, tmp_path, later):
    with keeping(tiny, tmp_path) as server:
        ask(server, OPENING + SECRET, cache_prompt=False)
        server.call("/completion", later)
    assert not is_on_disk(tmp_path, SECRET)


def test_a_private_state_that_is_restored_from_a_file_is_not_stored(tiny, tmp_path):
    with keeping(tiny, tmp_path / "kept", "--slot-save-path", tmp_path) as server:
        ask(server, OPENING + SECRET, cache_prompt=False)
        server.ok("/slots/0?action=save", {"filename": "slot"})
        server.call("/completion", {"prompt": ""})
        server.ok("/slots/0?action=restore", {"filename": "slot"})
    assert not is_on_disk(tmp_path / "kept", SECRET)


@pytest.mark.parametrize("slots", [1, 4])
def test_erasing_a_slot_erases_its_turns_and_edits_and_no_others(tiny, tmp_path, slots):
    folder = tmp_path / "kept"
    mine = OPENING + SECRET
    with keeping(tiny, folder, "--slot-save-path", tmp_path, "-np", slots, "--kv-unified", "-c", 4096) as server:
        ask(server, OPENING + prompt(100, 1), id_slot=0)
        for ending in ([], prompt(100, 2), prompt(100, 3)):
            ask(server, mine + ending, id_slot=0)
        if slots > 1:
            # The server clears slot 0 as this starts.
            ask(server, prompt(10, 4), id_slot=1)
        wait_for_writes(server, 4)
        assert is_on_disk(folder, SECRET)
        server.ok("/slots/0?action=erase", {})
        assert not is_on_disk(folder, SECRET)
    assert not is_on_disk(folder, SECRET) and is_on_disk(folder, prompt(100, 1))


def conversations(folder):
    (model,) = report("cache", "list", folder)["prompts"]
    return model["conversations"]


def test_chats_with_one_system_prompt_are_listed_and_forgotten_one_by_one(tmp_path):
    def chat(server, *turns):
        messages = [{"role": "system", "content": "Be brief. " * 40}]
        messages += [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(turns)]
        server.ok("/v1/chat/completions", {"messages": messages, "max_tokens": 2})

    with keeping(GRANITE, tmp_path, "--expert-cache-l2-mib", 400) as server:
        chat(server, "Hello")
        chat(server, "Good day", "Yes?", "One thing")
        chat(server, "Good day", "Yes?", "Another")
    latest, earlier = conversations(tmp_path)
    assert (latest["entries"], earlier["entries"]) == (2, 1)
    assert "matches 0 conversations" in complaint("cache", "clear", tmp_path, "--conversation", "none")
    assert report("cache", "clear", tmp_path, "--conversation", latest["id"][:8])["removed"] == 2
    assert [left["id"] for left in conversations(tmp_path)] == [earlier["id"]]


def test_entries_expire_by_age(tiny, tmp_path):
    first = ask_once(keeping(tiny, tmp_path), OPENING)
    (old,) = entries(tmp_path)
    ask_once(keeping(tiny, tmp_path), SECRET)
    os.utime(old, (time.time() - 3 * 86400,) * 2)
    assert report("cache", "clear", tmp_path, "--older-than", "2d")["removed"] == 1 and not old.exists()
    with keeping(tiny, tmp_path, "--expert-cache-prompts-max-age", "2s") as server:
        ask(server, second_turn(first))
        wait_until(lambda: counters(server)["expired"] == 2)
    assert not entries(tmp_path)
