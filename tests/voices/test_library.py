import pytest

from cosyvoice_vllm.core.errors import (
    ConfigurationError,
    InvalidRequestError,
    VoiceExistsError,
    VoiceNotFoundError,
    VoiceStoreError,
)
from cosyvoice_vllm.core.info import VoiceInfo
from cosyvoice_vllm.voices import MelSettings
from tests.voices.demo import (
    NAMES,
    ONNX_FILES,
    library,
    partial_model,
    prompt_files,
    saved,
    speaker,
)

pytest.importorskip("av")

CLIP, TEXT = prompt_files()


def test_the_default_is_the_folders_first_voice():
    voices = library()
    assert voices.get(None) is voices.get("") is voices.get("slt") is voices.peek(None)
    assert [(info.name, info.source, info.is_default) for info in voices.list()] == [
        (name, "model", name == "slt") for name in NAMES
    ]
    assert voices.peek("nobody") is None
    with pytest.raises(VoiceNotFoundError, match=r"'nobody'.*'slt', 'rms', 'awb'"):
        voices.get("nobody")


def test_a_folder_without_voices_gets_the_shipped_clip_and_is_not_written_to(tmp_path):
    folder = partial_model(tmp_path / "model", ONNX_FILES)
    voices = library(tmp_path / "voices", folder)
    assert voices.peek(None) is None
    voice = voices.get(None)
    assert voice is voices.get("default") is voices.peek("")
    assert (len(voice.tokens), len(voice.mel), voice.warnings) == (87, 174, ())
    info = voices.list()[0]
    assert (info.name, info.source, info.is_default) == ("default", "package", True)
    assert info.transcript == voice.transcript != ""
    with pytest.raises(VoiceExistsError, match="built in"):
        voices.add("default", CLIP, TEXT)
    voices.add("mine", CLIP, TEXT)
    assert voices.get(None) is voice
    assert sorted(path.name for path in folder.iterdir()) == sorted(ONNX_FILES)


def test_the_three_bundled_voices_differ(tmp_path):
    voices = library(tmp_path / "voices", partial_model(tmp_path / "model", ONNX_FILES))
    infos = voices.list()
    assert [(info.name, info.source, info.is_default) for info in infos] == [
        ("default", "package", True),
        ("british", "package", False),
        ("male", "package", False),
    ]
    assert len({voices.get(info.name).key for info in infos}) == 3
    for info in infos:
        voice = voices.peek(info.name)
        assert (voice.transcript, voice.warnings) == (info.transcript, ())
    with pytest.raises(InvalidRequestError, match="built in"):
        voices.remove("male")
    with pytest.raises(VoiceNotFoundError, match="'default', 'british', 'male'"):
        voices.get("nobody")


@pytest.mark.parametrize("name", ["male", "british", "中文女"])
def test_a_stored_voice_keeps_a_name_that_is_also_built_in(tmp_path, name):
    voices = library(tmp_path / "voices", partial_model(tmp_path / "model", ONNX_FILES))
    built_in = voices.get(name)
    voices.add(name, CLIP, TEXT)
    assert voices.get(name).transcript == voices.peek(name).transcript == TEXT
    assert [(i.source, i.warnings) for i in voices.list() if i.name == name] == [("store", ())]
    voices.remove(name)
    assert voices.get(name) is built_in


def test_the_name_that_upstreams_clients_send_is_the_default_voice():
    voices = library()
    assert voices.get("中文女") is voices.peek("中文女") is voices.get(None)


def test_a_voice_survives_a_restart(tmp_path):
    before = library(tmp_path)
    info = before.add("mine", CLIP, TEXT)
    assert info == VoiceInfo("mine", "store", TEXT, 3.48)
    after = library(tmp_path)
    assert after.list()[-1] == info
    assert after.get("mine").key == before.from_clip(CLIP, TEXT).key
    assert after.get("mine").transcript == TEXT


def test_another_writers_changes_are_seen(tmp_path):
    server, other = library(tmp_path), library(tmp_path)
    other.add("mine", CLIP, TEXT)
    assert server.peek("mine") is None
    assert server.get("mine") is server.peek("mine")

    with pytest.raises(VoiceExistsError, match="replace"):
        other.add("mine", *prompt_files("rms"))
    assert server.peek("mine").transcript == TEXT
    other.add("mine", *prompt_files("rms"), replace=True)
    assert server.peek("mine") is None
    assert server.get("mine").transcript == prompt_files("rms")[1]

    other.remove("mine")
    assert server.peek("mine") is None
    for action in (server.get, server.remove):
        with pytest.raises(VoiceNotFoundError):
            action("mine")


def test_a_refused_replacement_keeps_the_old_voice(tmp_path):
    voices = library(tmp_path)
    voices.add("mine", CLIP, TEXT)
    with pytest.raises(InvalidRequestError, match="truncated"):
        voices.add("mine", CLIP[:90000], "Other words for it.", replace=True)
    assert voices.get("mine").transcript == TEXT


def test_the_folders_voices_cannot_be_removed_or_shadowed(tmp_path):
    voices = library(tmp_path / "voices")
    with pytest.raises(InvalidRequestError, match="built in"):
        voices.remove("rms")
    with pytest.raises(VoiceExistsError, match="built in"):
        voices.add("rms", CLIP, TEXT, replace=True)

    bare = library(tmp_path / "voices", partial_model(tmp_path / "model", ONNX_FILES))
    bare.add("rms", CLIP, TEXT)
    assert voices.get("rms").key == library().get("rms").key
    [info] = [info for info in voices.list() if info.name == "rms"]
    assert "same name" in info.warnings[0]


def test_storing_needs_a_voice_folder():
    voices = library()
    for action in (
        lambda: voices.add("mine", CLIP, TEXT),
        lambda: voices.remove("mine"),
        lambda: voices.import_spk2info(saved({"mine": speaker()})),
    ):
        with pytest.raises(ConfigurationError, match="--voice-dir"):
            action()


def test_other_mel_settings_rebuild_a_voice_and_leave_its_file(tmp_path):
    first = library(tmp_path)
    first.add("mine", CLIP, TEXT)
    files = {path: path.read_bytes() for path in tmp_path.glob("*.voice")}
    second = library(tmp_path, mel=MelSettings(fmax=12000))
    assert second.get("mine").key == second.from_clip(CLIP, TEXT).key != first.get("mine").key
    assert second.get("mine").transcript == TEXT
    assert {path: path.read_bytes() for path in tmp_path.glob("*.voice")} == files


def test_a_model_is_known_by_its_content(tmp_path, caplog):
    folder = tmp_path / "voices"
    library(folder).add("cloned", CLIP, TEXT)
    library(folder).import_spk2info(saved({"imported": speaker()}))
    model = partial_model(tmp_path / "model", ONNX_FILES)
    caplog.set_level("INFO", "cosyvoice_vllm.voices")

    moved = library(folder, model, mel=MelSettings(fmin=0.0, fmax=8000.0))
    assert moved.get("cloned").has_prompt
    assert moved.get("imported").embedding[0] == 1
    assert "Rebuilding" not in caplog.text

    with (model / "campplus.onnx").open("ab") as file:
        file.write(b"\x32\x01x")  # sets the model's doc string
    changed = library(folder, model)
    assert changed.get("cloned").has_prompt
    assert "Rebuilding the voice 'cloned'" in caplog.text
    assert "import it again" in changed.list()[-1].warnings[0]
    with pytest.raises(VoiceStoreError, match="imported for another model"):
        changed.get("imported")
