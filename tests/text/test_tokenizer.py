import json
import shutil
from pathlib import Path

import pytest
from hypothesis import example, given

from cosyvoice_vllm.core.errors import ModelFolderError
from cosyvoice_vllm.text import SegmentEnd, TextStream, Tokenizer
from cosyvoice_vllm.text.tags import CONTROL_TOKENS, TAGS
from tests.paths import DEMO, external
from tests.text.helpers import ANY_TEXT, CUTS, cut, seeded, streamed

DEMO_FOLDER = DEMO / "CosyVoice-BlankEN"


@pytest.fixture(scope="module")
def official():
    return Tokenizer(external("reference/model_files/CosyVoice-BlankEN"))


@pytest.fixture(scope="module")
def demo():
    return Tokenizer(DEMO_FOLDER)


@pytest.fixture(scope="module", params=["demo", "official"])
def tokenizer(request):
    return request.getfixturevalue(request.param)


def test_official_ids_equal_upstream(official):
    golden = json.loads((Path(__file__).parent / "tokenizer.json").read_text(encoding="utf-8"))
    for token, id_ in golden["special_tokens"].items():
        assert official.encode(token, control=True) == [id_]
    for case in golden["cases"]:
        assert official.encode(case["text"], control=True) == case["ids"], case["text"]
    assert (official.end_of_prompt_id, official.size) == (151646, 151663)


def test_special_ids_follow_the_folders_own(demo):
    assert demo.encode("".join(CONTROL_TOKENS + TAGS), control=True) == list(range(2028, 2048))
    assert (demo.end_of_prompt_id, demo.size) == (2031, 2048)


def test_control_tokens_are_plain_text_unless_asked_for(tokenizer):
    control_ids = tokenizer.encode("".join(CONTROL_TOKENS), control=True)
    ids = tokenizer.encode("".join(CONTROL_TOKENS) + "[laughter]")
    assert not set(ids) & set(control_ids)
    assert ids[-1:] == tokenizer.encode("[laughter]")


@seeded(300)
@given(text=ANY_TEXT, positions=CUTS)
@example(text='"^+</strong>\u0338 "</strong>\u0338', positions=[])
def test_stream_equals_whole(tokenizer, text, positions):
    for parts in (cut(text, positions), text):
        stream = tokenizer.stream()
        ids = [id_ for part in parts for id_ in stream.push(part)]
        assert ids + stream.end() == tokenizer.encode(text)


@seeded(150)
@given(text=ANY_TEXT)
def test_word_ends_from_a_text_stream_are_safe(tokenizer, text):
    stream, ids, expected = tokenizer.stream(), [], []
    for event in streamed(text):
        if isinstance(event, SegmentEnd):
            ids += stream.end()
            expected += tokenizer.encode(event.text)
        else:
            ids += stream.push(event.text, is_word_end=event.is_word_end)
    assert ids == expected


def test_a_word_is_tokenized_as_soon_as_its_space_arrives(tokenizer):
    text, tokens, ids = TextStream(), tokenizer.stream(), []
    words = ["Let", "me", "check", "that"]
    for count, word in enumerate(words, 1):
        for event in text.push(word + " "):
            ids += tokens.push(event.text, is_word_end=event.is_word_end)
        assert ids == tokenizer.encode(" ".join(words[:count]))


def test_chinese_without_punctuation_flows(tokenizer):
    text = "春天到了山坡上的野花一片一片地开放系统初始化以后孩子们总要绕到那里玩上一会儿"
    stream, ids = tokenizer.stream(), []
    for count, character in enumerate(text, 1):
        ids += stream.push(character)
        assert len(ids) >= len(tokenizer.encode(text[: max(0, count - 5)]))
    assert ids + stream.end() == tokenizer.encode(text)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("vocab.json", None),
        ("vocab.json", b'{"a": 1'),
        ("vocab.json", b'{"a": 1}'),
        ("vocab.json", b"[]"),
        ("merges.txt", b""),
        ("merges.txt", b"\xff\xfe"),
        ("merges.txt", b"version https://git-lfs.github.com/spec/v1\n"),
        ("tokenizer_config.json", b"{}"),
        ("tokenizer_config.json", b"[1]"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, name, content):
    folder = shutil.copytree(DEMO_FOLDER, tmp_path / "copy")
    (folder / name).unlink()
    if content is not None:
        (folder / name).write_bytes(content)
    with pytest.raises(ModelFolderError, match=name):
        Tokenizer(folder)


def test_ids_are_decoded(tokenizer):
    text = "Café 你好 [laughter]"
    assert tokenizer.decode(tokenizer.encode(text)) == text


def test_a_fine_tunes_added_tokens_stay_whole(tmp_path):
    folder = shutil.copytree(DEMO_FOLDER, tmp_path / "tuned")
    config = json.loads((folder / "tokenizer_config.json").read_text())
    added = {"[happy]": 2031, "<|sad|>": 2032, "佢哋": 2033, "佢哋嘅": 2034}
    config["added_tokens_decoder"] |= {str(id_): {"content": t} for t, id_ in added.items()}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    tuned = Tokenizer(folder)
    text = "[happy]Hi<|sad|> [other]，係佢哋嘅书，佢哋 smile"
    options = {"added_tokens": tuned.added_tokens, "pronunciations": {"smile": "[happy]"}}
    for parts in ([text], text):
        stream = tuned.stream()
        *words, end = streamed(parts, **options)
        ids = [id_ for w in words for id_ in stream.push(w.text, is_word_end=w.is_word_end)]
        ids += stream.end()
        assert end.text.startswith("[happy]Hi<|sad|> other，")
        assert ids == tuned.encode(end.text)
        assert [id_ for id_ in ids if id_ > 2030] == [2031, 2032, 2034, 2033, 2031]
