import json
import queue
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from safetensors.torch import load_file, save_file

from cosyvoice_vllm import (
    ConfigurationError,
    DeadlineExceededError,
    InvalidRequestError,
    PermissionDeniedError,
    Segment,
    SpeechTokens,
)
from cosyvoice_vllm.client import Client
from cosyvoice_vllm.server.access import Access, bearer_key
from tests.engine.training.reference import KEY, TEXT, TrainedLm
from tests.paths import DEMO
from tests.waiting import wait_until

# The prompt fills a block of vLLM's prefix cache, and a request that ends at its maximum leaves
# its cache in the PyTorch backend.
LONG = " ".join([TEXT] * 4)
SHORT = {"seed": 3, "min_tokens": 8, "max_tokens": 8}
HOT = {"temperature": 3, "top_p": 1, "top_k": 0}  # any change of the model changes the tokens
SAME, OTHER = 1e-3, 2e-2


@pytest.fixture(scope="module")
def tuned(base, tmp_path_factory):
    """Two adapters: each one's folder, and the model with it merged in."""
    first, second = (tmp_path_factory.mktemp("adapter") for _ in range(2))
    unusual = {"use_rslora": True, "rank_pattern": {"q_proj": 8}}
    unusual["target_modules"] = ["q_proj", "up_proj", "down_proj"]
    return [(first, base.adapted(first, 1)), (second, base.adapted(second, 2, **unusual))]


@pytest.fixture
def new_weights(tts, tuned, tmp_path):
    """A file and its model. All tables differ from the demo's, which is restored afterwards."""
    model = tuned[0][1].adapted(tmp_path / "unused", 3)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter *= 1.02
    torch.save({**model.state_dict(), "epoch": 3}, tmp_path / "llm.pt")
    yield tmp_path / "llm.pt", model
    tts.load_weights(DEMO)


def test_an_adapter_matches_merged_weights_and_spares_a_plain_request(tts, base, tuned):
    alone = tts.rollout(LONG, **SHORT).samples[0]
    for name, (folder, _) in zip(
        "abb", [*tuned, tuned[1]], strict=True
    ):  # fills all of vLLM's slots
        tts.load_adapter(name, folder)
    assert tts.adapters() == ["a", "b"]
    with ThreadPoolExecutor() as threads:
        long = {"seed": 3, "min_tokens": 40, "max_tokens": 40}
        adapted = [threads.submit(tts.rollout, LONG, adapter=name, **long) for name in "ab"]
        wait_until(lambda: tts.info().num_lm_requests or adapted[0].done())
        beside = tts.rollout(LONG, **SHORT).samples[0]
    assert beside.tokens == alone.tokens
    assert beside.logprobs == pytest.approx(alone.logprobs, abs=1e-4)
    for future, (_, merged) in zip(adapted, tuned, strict=True):
        assert merged.error(future.result()) < SAME
        assert base.error(future.result()) > OTHER


def test_an_adapter_replaced_in_place_meets_no_stale_cache(tts, tuned, tmp_path):
    for folder, merged in tuned:
        tts.load_adapter("a", shutil.copytree(folder, tmp_path, dirs_exist_ok=True))
        assert merged.error(tts.rollout(LONG, adapter="a", **SHORT)) < SAME
    shutil.rmtree(tmp_path)
    again = tts.rollout(LONG, 2, adapter="a", **SHORT)
    assert again.samples[1].num_cached_tokens >= 128
    assert tuned[1][1].error(again) < SAME < OTHER < tuned[0][1].error(again)


def speak_around(tts, change, **options):
    """The tokens of two segments, with `change` called between them."""
    pieces, tokens = queue.SimpleQueue(), []
    pieces.put(f"{LONG}\n\nAnd")
    options = {"output": "tokens", "interleaving": "sentence", **SHORT, **HOT, **options}
    with tts.stream(iter(pieces.get, None), **options) as events:
        for event in events:
            if isinstance(event, SpeechTokens):
                tokens += event.tokens
            elif isinstance(event, Segment) and event.index == 0:
                change()
                pieces.put(" that is all.")
                pieces.put(None)
    return tokens


def test_an_utterance_keeps_its_adapter(tts, tuned):
    tts.load_adapter("a", tuned[0][0])
    undisturbed = speak_around(tts, lambda: None, adapter="a")
    assert speak_around(tts, lambda: tts.load_adapter("a", tuned[1][0]), adapter="a") == undisturbed
    assert speak_around(tts, lambda: tts.unload_adapter("a"), adapter="a") != undisturbed


def test_new_weights_meet_no_stale_cache(tts, base, new_weights):
    file, model = new_weights
    before = tts.rollout(LONG, **SHORT)
    version = tts.load_weights(file)
    file.write_bytes(b"")
    after = tts.rollout(LONG, **SHORT)
    assert after.weights_version == version == before.weights_version + 1
    assert after.samples[0].num_cached_tokens == 0
    assert model.error(after) < SAME < OTHER < base.error(after)


def test_an_adapter_applies_to_the_new_weights(tts, base, tuned, tmp_path):
    folder, merged = tuned[1]
    start = tuned[0][1]
    save_file({k: v.clone() for k, v in start.state_dict().items()}, tmp_path / "llm.safetensors")
    tts.load_adapter("a", folder)
    tts.load_weights(tmp_path / "llm.safetensors")
    try:
        both = TrainedLm().eval()
        parts = start.state_dict(), merged.state_dict(), base.state_dict()
        both.load_state_dict(
            {key: parts[0][key] + parts[1][key] - parts[2][key] for key in parts[0]}
        )
        assert both.error(tts.rollout(LONG, adapter="a", **SHORT)) < SAME
    finally:
        tts.load_weights(DEMO)


def test_weights_never_change_under_an_utterance(tts, new_weights):
    file, model = new_weights
    undisturbed, loading = speak_around(tts, lambda: None), []

    def change():
        with pytest.raises(DeadlineExceededError, match="unchanged"):
            tts.load_weights(file, wait_seconds=0.01)
        loading.append(threads.submit(tts.load_weights, file, wait_seconds=300))

    with ThreadPoolExecutor() as threads:
        assert speak_around(tts, change) == undisturbed
    after = tts.rollout(LONG, **SHORT)
    assert after.weights_version == loading[0].result()
    assert model.error(after) < SAME


def edit_config(**changes):
    def edit(folder):
        file = folder / "adapter_config.json"
        file.write_text(json.dumps({**json.loads(file.read_text()), **changes}))

    return edit


def edit_tensors(change):
    def edit(folder):
        file = folder / "adapter_model.safetensors"
        save_file({k: v.clone() for k, v in change(load_file(file)).items()}, file)

    return edit


def tripled(tensors):
    return {k: torch.cat([v] * 3, int("lora_B" in k)) for k, v in tensors.items()}


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (shutil.rmtree, "no file"),
        (lambda folder: (folder / "adapter_config.json").write_text("{"), "not JSON"),
        (lambda folder: (folder / "adapter_model.safetensors").write_text("x"), "damaged"),
        (edit_config(use_dora=True), "use_dora"),
        (edit_config(init_lora_weights="pissa"), "pissa"),
        (edit_config(lora_alpha=None), "lora_alpha"),
        (edit_tensors(lambda t: {**t, "llm_decoder.weight": torch.ones(1)}), "llm_decoder"),
        (edit_tensors(lambda t: {k: v / 0 for k, v in t.items()}), "not finite"),
        (edit_tensors(lambda t: {k: v[:2] for k, v in t.items()}), "shapes"),
        (edit_tensors(lambda t: {k: v for k, v in t.items() if "lora_A" in k}), "shapes"),
        (edit_tensors(tripled), "rank 12"),
    ],
)
def test_a_bad_adapter_leaves_the_old_one(on_torch, tuned, tmp_path, damage, cause):
    folder, merged = tuned[0]
    on_torch.load_adapter("a", folder)
    damage(shutil.copytree(folder, tmp_path / "bad"))
    with pytest.raises(InvalidRequestError, match=cause):
        on_torch.load_adapter("a", tmp_path / "bad")
    assert merged.error(on_torch.score(TEXT, [1, 2], adapter="a")) < SAME
    on_torch.unload_adapter("a")


def test_bad_weights_leave_the_old_ones(tts, base, tmp_path):
    state, file = base.state_dict(), tmp_path / "llm.pt"
    contents = {
        "not finite": {**state, "llm_decoder.bias": state["llm_decoder.bias"] / 0},
        "shape": {**state, "llm_decoder.bias": torch.zeros(3)},
        "lacks": {"epoch": 1},
        "more than tensors": {**state, "path": tmp_path},
    }
    with pytest.raises(InvalidRequestError, match="no file"):
        tts.load_weights(file)
    for cause, content in contents.items():
        torch.save(content, file)
        with pytest.raises(InvalidRequestError, match=cause):
            tts.load_weights(file)
    assert base.error(tts.rollout(TEXT, **SHORT)) < SAME


def test_the_number_of_adapters_is_bounded(tts, tuned):
    for name in "aba":
        tts.load_adapter(name, tuned[0][0])
    with pytest.raises(ConfigurationError, match="max-adapters is 2"):
        tts.load_adapter("c", tuned[0][0])


@pytest.mark.parametrize("key", [None, "wrong", KEY + "x"])
def test_only_administrative_calls_need_the_key(training_server, tuned, key):
    with Client(training_server.address, api_key=key) as client:
        for call in (
            client.adapters,
            lambda: client.load_adapter("a", tuned[0][0]),
            lambda: client.unload_adapter("a"),
            lambda: client.load_weights(DEMO),
        ):
            with pytest.raises(PermissionDeniedError, match="admin key"):
                call()
        assert len(client.rollout(TEXT, max_tokens=1).samples[0].tokens) == 1


@pytest.mark.parametrize("header", ["", "Bearer ", "Bearer None"])
def test_without_a_key_administrative_calls_are_off(header):
    with pytest.raises(PermissionDeniedError, match="are off"):
        Access().check_admin(bearer_key(header))
