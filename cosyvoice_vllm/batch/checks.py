"""Finds what a run would reject, without speaking."""

import logging
import re
from functools import lru_cache
from typing import Any

from cosyvoice_vllm.audio import Encoder, default_rate, read_clip
from cosyvoice_vllm.batch.jobs import Job, Recipe
from cosyvoice_vllm.batch.rows import Row
from cosyvoice_vllm.client import Client
from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import (
    ConfigurationError,
    CosyVoiceError,
    InvalidRequestError,
    NothingToSpeakError,
)
from cosyvoice_vllm.core.extras import needs_server

_log = logging.getLogger(__name__)
MODEL_RATE = 24000
_MAX_CLIP_SECONDS = 60  # the engine's 30 of speech, and as many of silence, which it cuts
_PLAIN_START = re.compile(r"[^\W\d_]{2}")


def check_codec(encoding: Encoding, rate: int | None, *, may_resample: bool) -> None:
    """Refuse a missing codec, or a rate that it lacks."""
    rate = rate or MODEL_RATE
    try:
        Encoder(encoding, rate, default_rate(encoding, rate) if may_resample else rate)
    except InvalidRequestError:
        raise
    except ValueError as error:
        raise ConfigurationError(f"This PyAV cannot write {encoding}: {error}") from error


def check_clip(data: bytes) -> None:
    read_clip(data, max_seconds=_MAX_CLIP_SECONDS)


def text_options(job: Job) -> dict[str, Any]:
    """Return the job's arguments for `split_text`."""
    names = job.options.keys() & {"language", "normalize", "pronunciations"}
    return {name: job.options[name] for name in names}


class RowCheck:
    """The dry run's check. It raises for a row that would fail, and says what it cannot check."""

    def __init__(self, recipe: Recipe, client: Client | None) -> None:
        self._recipe = recipe
        self._client = client
        self._check_clip = lru_cache(maxsize=1)(check_clip)
        self._gaps: set[str] = set()

    def __call__(self, row: Row) -> None:
        job = self._recipe.job(row)
        if clip := job.options.get("reference_audio"):
            try:
                self._check_clip(clip)
            except ConfigurationError as error:
                self._note_gap("The clips' contents", error)
        self._check_text(job)
        if self._client and row.text:
            self._ask_server(self._client, job)
        elif "voice" in job.options and not self._client:
            self._note_gap("Voices", "Give --server for that.")

    def _check_text(self, job: Job) -> None:
        if "The texts" in self._gaps:
            return
        try:
            with needs_server("[text]"):
                from cosyvoice_vllm.text import split_text
        except ConfigurationError as error:
            self._note_gap("The texts", error)
            return
        # Reading a text is slow, and one that starts with a word has something to speak.
        is_settled = self._recipe.allows_silence or _PLAIN_START.match(job.row.text)
        segments = split_text("" if is_settled else job.row.text, **text_options(job))
        if not (is_settled or segments):
            raise NothingToSpeakError

    def _ask_server(self, client: Client, job: Job) -> None:
        try:
            client.fingerprint(job.row.text, **job.options)
        except NothingToSpeakError:
            if not self._recipe.allows_silence:
                raise
        except InvalidRequestError:
            raise
        except CosyVoiceError as error:
            self._client = None
            self._note_gap("Voices", error)

    def _note_gap(self, subject: str, cause: object) -> None:
        if subject not in self._gaps:
            self._gaps.add(subject)
            _log.warning("%s are not checked. %s", subject, cause)
