"""The tokenizer and the features of a reference clip."""

import json
from collections.abc import Iterator
from pathlib import Path

from cosyvoice_vllm.tools.parity.gates import EXACT, FEATURES, Comparison, compare
from cosyvoice_vllm.tools.parity.golden import Golden
from cosyvoice_vllm.tools.parity.subject import Subject
from cosyvoice_vllm.voices.features import (
    MelSettings,
    prompt_mel,
    speaker_features,
    tokenizer_features,
)

# CosyVoice3's frontend.npz has no samples. They are in CosyVoice2's, here from the former's folder.
_CLIPS = Path("../../reference/golden/frontend.npz")


def check_tokenizer(subject: Subject, path: Path) -> Iterator[Comparison]:
    """Compare the text ids with tokenizer.json."""
    golden = json.loads(path.read_bytes())
    tokenizer = subject.tokenizer
    if special := golden.get("special_tokens"):
        ours = tokenizer.encode("".join(special), control=True)
        yield compare(f"{path.name} special_tokens", ours, [*special.values()], EXACT)
    for index, case in enumerate(golden.get("cases", ())):
        if "text" in case and "ids" in case:
            ours = tokenizer.encode(case["text"], control=True)
            yield compare(f"{path.name} case {index}", ours, case["ids"], EXACT)


def check_features(subject: Subject, golden: Golden) -> Iterator[Comparison | str]:
    """Compare a clip's features with frontend.npz."""
    settings = MelSettings(**subject.folder.config.prompt_mel)
    clips = golden
    if not any(key.endswith("wav_24k") for key in golden.keys):
        if (file := golden.path.parent / _CLIPS).exists():
            clips = Golden(file)
        else:
            yield f"{golden.path.name}: its mels need the clips of {_CLIPS}"
    for case in golden.cases():
        if case.has("mel") and (clip := clips / case.prefix.removesuffix(".")).has("wav_24k"):
            yield case.compare("mel", prompt_mel(clip["wav_24k"], settings), FEATURES)
        if case.has("wav_16k", "whisper_log_mel"):
            yield case.compare("whisper_log_mel", tokenizer_features(case["wav_16k"]), FEATURES)
        if case.has("wav_16k", "fbank"):
            yield case.compare("fbank", speaker_features(case["wav_16k"]), FEATURES)
