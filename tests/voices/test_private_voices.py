"""What each caller can see and change in one voice folder."""

import logging

import pytest

from cosyvoice_vllm import PermissionDeniedError, VoiceExistsError, VoiceNotFoundError
from cosyvoice_vllm.core.caller import ADMIN_CALLER, Caller
from tests.voices.demo import library, prompt_files, saved, speaker


@pytest.fixture
def operator(tmp_path):
    voices = library(tmp_path / "data" / "voices")
    store(voices, "shared", 1)
    return voices


@pytest.fixture
def north(operator):
    voices = operator.seen_by(Caller("north", trace="job 7\n"))
    store(voices, "ann", 2)
    return voices


def store(voices, name, value, **flags):
    voices.import_spk2info(saved({name: speaker(float(value))}), **flags)


def value_of(voices, name):
    return voices.get(name).embedding[0]


def stored_names(voices):
    return [info.name for info in voices.list() if info.source == "store"]


@pytest.mark.parametrize("other", [Caller("south"), Caller(), ADMIN_CALLER])
def test_another_callers_voice_is_as_if_it_did_not_exist(north, other):
    assert (stored_names(north), value_of(north, "ann")) == (["ann", "shared"], 2)
    voices = north.seen_by(other)
    assert stored_names(voices) == ["shared"]
    assert "ann" not in voices and voices.peek("ann") is None
    for call in (voices.get, voices.remove):
        with pytest.raises(VoiceNotFoundError) as caught:
            call("ann")
        assert str(caught.value).count("ann") == 1 and "shared" in str(caught.value)
    store(voices, "ann", 3)
    assert (value_of(voices, "ann"), value_of(north, "ann")) == (3, 2)
    assert stored_names(north) == ["ann", "shared"]
    voices.remove("ann")
    assert value_of(north, "ann") == 2


def test_only_the_operator_changes_a_shared_voice(operator, north):
    with pytest.raises(VoiceExistsError, match="is shared"):
        store(north, "shared", 3)
    for change in (lambda: store(north, "shared", 3, replace=True), lambda: north.remove("shared")):
        with pytest.raises(PermissionDeniedError, match="is shared"):
            change()
    assert value_of(north, "shared") == 1
    store(operator.seen_by(ADMIN_CALLER), "shared", 4, replace=True)
    assert value_of(north, "shared") == 4


def test_a_key_that_cannot_store_changes_nothing(north):
    voices = north.seen_by(Caller("north", can_store=False))
    assert north.can_store and not voices.can_store
    for change in (
        lambda: voices.add("bob", *prompt_files()),
        lambda: store(voices, "bob", 3),
        lambda: voices.remove("ann"),
    ):
        with pytest.raises(PermissionDeniedError, match="not add or remove"):
            change()
    assert stored_names(voices) == ["ann", "shared"]


def test_the_folders_that_are_created_are_closed_to_other_users(north, tmp_path):
    folders = [path for path in tmp_path.rglob("*") if path.is_dir()]
    assert [path.stat().st_mode & 0o777 for path in folders] == [0o700] * 4


def test_every_change_is_logged_on_one_line(north, caplog):
    caplog.set_level(logging.INFO)
    caplog.clear()
    store(north, "bob", 3)
    store(north, "bob", 4, replace=True)
    north.remove("bob")
    assert caplog.messages == [
        f"voice='bob' change={change} caller=north trace='job 7\\n'"
        for change in ("added", "replaced", "removed")
    ]
