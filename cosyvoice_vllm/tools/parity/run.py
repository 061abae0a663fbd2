"""Goes through a golden folder."""

from collections.abc import Callable, Iterator
from pathlib import Path

from cosyvoice_vllm.checkpoint.families import COSYVOICE3
from cosyvoice_vllm.core.errors import CosyVoiceError, InvalidRequestError
from cosyvoice_vllm.tools.parity import flow, front_end, lm, vocoder
from cosyvoice_vllm.tools.parity.gates import Comparison
from cosyvoice_vllm.tools.parity.golden import Golden
from cosyvoice_vllm.tools.parity.subject import Subject

_ARCHIVES: dict[str, Callable[[Subject, Golden], Iterator[Comparison | str]]] = {
    "cfm_noise.npz": flow.check_noise,
    "flow.npz": flow.check_flow,
    "flow_estimator.npz": flow.check_estimator,
    "frontend.npz": front_end.check_features,
    "hift.npz": vocoder.check_vocoder,
    "lm.npz": lm.check_lm,
    "ras.npz": lm.check_sampler,
    "token2wav.npz": vocoder.check_tokens_to_samples,
}
_THIRD_ARCHIVES = {
    **_ARCHIVES,
    "hift.npz": vocoder.check_causal_vocoder,
    "token2wav.npz": vocoder.check_causal_stream,
}
_DOCUMENTS = {"silence.json": lm.check_silence, "tokenizer.json": front_end.check_tokenizer}
_DIFFERENT_ON_PURPOSE = {
    "bistream.json": "streamed text follows the training layout, not upstream's decoder",
    "text_normalize.json": "our text rules replace upstream's",
}


def check_folder(subject: Subject, folder: Path) -> Iterator[Comparison | str]:
    """Yield comparisons, and notes on what was left out. `folder` may also be one golden file."""
    if not folder.exists():
        raise InvalidRequestError(f"{folder} does not exist.")
    for path in sorted(folder.iterdir()) if folder.is_dir() else [folder]:
        try:
            yield from _check_file(subject, path)
        except (ValueError, IndexError, TypeError, AttributeError, RuntimeError) as error:
            cause = error if isinstance(error, CosyVoiceError) else f"it does not fit ({error!r})"
            yield f"{path.name} could not be run: {cause}"
            yield Comparison(path.name, "run", float("inf"), 0)


def _check_file(subject: Subject, path: Path) -> Iterator[Comparison | str]:
    archives = _THIRD_ARCHIVES if subject.folder.family == COSYVOICE3 else _ARCHIVES
    if path.name in _DOCUMENTS:
        yield from _DOCUMENTS[path.name](subject, path)
    elif path.name in archives:
        golden = Golden(path)
        yield from archives[path.name](subject, golden)
        if golden.unread:
            yield f"{path.name}: not used: {', '.join(sorted(golden.unread))}"
    else:
        reason = _DIFFERENT_ON_PURPOSE.get(path.name, "it is not a known golden file")
        yield f"{path.name}: not compared, since {reason}"
