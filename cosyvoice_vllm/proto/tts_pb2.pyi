from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Mode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    MODE_AUTO: _ClassVar[Mode]
    MODE_SPEAKER: _ClassVar[Mode]
    MODE_ZERO_SHOT: _ClassVar[Mode]
    MODE_CROSS_LINGUAL: _ClassVar[Mode]
    MODE_INSTRUCT: _ClassVar[Mode]

class Interleaving(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    INTERLEAVING_AUTO: _ClassVar[Interleaving]
    INTERLEAVING_INTERLEAVE: _ClassVar[Interleaving]
    INTERLEAVING_SENTENCE: _ClassVar[Interleaving]

class Output(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    OUTPUT_AUDIO: _ClassVar[Output]
    OUTPUT_TOKENS: _ClassVar[Output]
    OUTPUT_BOTH: _ClassVar[Output]

class Priority(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PRIORITY_LIVE: _ClassVar[Priority]
    PRIORITY_BATCH: _ClassVar[Priority]

class Encoding(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ENCODING_PCM_S16: _ClassVar[Encoding]
    ENCODING_PCM_F32: _ClassVar[Encoding]
    ENCODING_WAV: _ClassVar[Encoding]
    ENCODING_FLAC: _ClassVar[Encoding]
    ENCODING_MP3: _ClassVar[Encoding]
    ENCODING_OPUS: _ClassVar[Encoding]
    ENCODING_AAC: _ClassVar[Encoding]
    ENCODING_MULAW: _ClassVar[Encoding]
    ENCODING_ALAW: _ClassVar[Encoding]

class FinishReason(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    FINISH_REASON_UNSPECIFIED: _ClassVar[FinishReason]
    FINISH_REASON_STOP: _ClassVar[FinishReason]
    FINISH_REASON_LENGTH: _ClassVar[FinishReason]
    FINISH_REASON_LOOP: _ClassVar[FinishReason]
MODE_AUTO: Mode
MODE_SPEAKER: Mode
MODE_ZERO_SHOT: Mode
MODE_CROSS_LINGUAL: Mode
MODE_INSTRUCT: Mode
INTERLEAVING_AUTO: Interleaving
INTERLEAVING_INTERLEAVE: Interleaving
INTERLEAVING_SENTENCE: Interleaving
OUTPUT_AUDIO: Output
OUTPUT_TOKENS: Output
OUTPUT_BOTH: Output
PRIORITY_LIVE: Priority
PRIORITY_BATCH: Priority
ENCODING_PCM_S16: Encoding
ENCODING_PCM_F32: Encoding
ENCODING_WAV: Encoding
ENCODING_FLAC: Encoding
ENCODING_MP3: Encoding
ENCODING_OPUS: Encoding
ENCODING_AAC: Encoding
ENCODING_MULAW: Encoding
ENCODING_ALAW: Encoding
FINISH_REASON_UNSPECIFIED: FinishReason
FINISH_REASON_STOP: FinishReason
FINISH_REASON_LENGTH: FinishReason
FINISH_REASON_LOOP: FinishReason

class Options(_message.Message):
    __slots__ = ("voice", "reference_audio", "reference_text", "mode", "instruction", "language", "normalize", "pronunciations", "voice_tags", "flush_after", "seed", "interleaving", "min_tokens", "max_tokens", "temperature", "top_p", "top_k", "repetition_aware", "adapter", "output", "streaming", "priority", "speed", "volume", "word_times", "trim_silence", "encoding", "sample_rate")
    class PronunciationsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    VOICE_FIELD_NUMBER: _ClassVar[int]
    REFERENCE_AUDIO_FIELD_NUMBER: _ClassVar[int]
    REFERENCE_TEXT_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    INSTRUCTION_FIELD_NUMBER: _ClassVar[int]
    LANGUAGE_FIELD_NUMBER: _ClassVar[int]
    NORMALIZE_FIELD_NUMBER: _ClassVar[int]
    PRONUNCIATIONS_FIELD_NUMBER: _ClassVar[int]
    VOICE_TAGS_FIELD_NUMBER: _ClassVar[int]
    FLUSH_AFTER_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    INTERLEAVING_FIELD_NUMBER: _ClassVar[int]
    MIN_TOKENS_FIELD_NUMBER: _ClassVar[int]
    MAX_TOKENS_FIELD_NUMBER: _ClassVar[int]
    TEMPERATURE_FIELD_NUMBER: _ClassVar[int]
    TOP_P_FIELD_NUMBER: _ClassVar[int]
    TOP_K_FIELD_NUMBER: _ClassVar[int]
    REPETITION_AWARE_FIELD_NUMBER: _ClassVar[int]
    ADAPTER_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    STREAMING_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    SPEED_FIELD_NUMBER: _ClassVar[int]
    VOLUME_FIELD_NUMBER: _ClassVar[int]
    WORD_TIMES_FIELD_NUMBER: _ClassVar[int]
    TRIM_SILENCE_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_RATE_FIELD_NUMBER: _ClassVar[int]
    voice: str
    reference_audio: bytes
    reference_text: str
    mode: Mode
    instruction: str
    language: str
    normalize: bool
    pronunciations: _containers.ScalarMap[str, str]
    voice_tags: bool
    flush_after: float
    seed: int
    interleaving: Interleaving
    min_tokens: int
    max_tokens: int
    temperature: float
    top_p: float
    top_k: int
    repetition_aware: bool
    adapter: str
    output: Output
    streaming: bool
    priority: Priority
    speed: float
    volume: float
    word_times: bool
    trim_silence: bool
    encoding: Encoding
    sample_rate: int
    def __init__(self, voice: _Optional[str] = ..., reference_audio: _Optional[bytes] = ..., reference_text: _Optional[str] = ..., mode: _Optional[_Union[Mode, str]] = ..., instruction: _Optional[str] = ..., language: _Optional[str] = ..., normalize: bool = ..., pronunciations: _Optional[_Mapping[str, str]] = ..., voice_tags: bool = ..., flush_after: _Optional[float] = ..., seed: _Optional[int] = ..., interleaving: _Optional[_Union[Interleaving, str]] = ..., min_tokens: _Optional[int] = ..., max_tokens: _Optional[int] = ..., temperature: _Optional[float] = ..., top_p: _Optional[float] = ..., top_k: _Optional[int] = ..., repetition_aware: bool = ..., adapter: _Optional[str] = ..., output: _Optional[_Union[Output, str]] = ..., streaming: bool = ..., priority: _Optional[_Union[Priority, str]] = ..., speed: _Optional[float] = ..., volume: _Optional[float] = ..., word_times: bool = ..., trim_silence: bool = ..., encoding: _Optional[_Union[Encoding, str]] = ..., sample_rate: _Optional[int] = ...) -> None: ...

class SynthesizeRequest(_message.Message):
    __slots__ = ("utterance_id", "options", "text", "flush", "end", "cancel", "conversation")
    UTTERANCE_ID_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    FLUSH_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    CANCEL_FIELD_NUMBER: _ClassVar[int]
    CONVERSATION_FIELD_NUMBER: _ClassVar[int]
    utterance_id: str
    options: Options
    text: str
    flush: Flush
    end: End
    cancel: Cancel
    conversation: Conversation
    def __init__(self, utterance_id: _Optional[str] = ..., options: _Optional[_Union[Options, _Mapping]] = ..., text: _Optional[str] = ..., flush: _Optional[_Union[Flush, _Mapping]] = ..., end: _Optional[_Union[End, _Mapping]] = ..., cancel: _Optional[_Union[Cancel, _Mapping]] = ..., conversation: _Optional[_Union[Conversation, _Mapping]] = ...) -> None: ...

class Flush(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class End(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Cancel(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Conversation(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class SynthesizeTextRequest(_message.Message):
    __slots__ = ("options", "text")
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    options: Options
    text: str
    def __init__(self, options: _Optional[_Union[Options, _Mapping]] = ..., text: _Optional[str] = ...) -> None: ...

class DecodeTokensRequest(_message.Message):
    __slots__ = ("options", "segments")
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    SEGMENTS_FIELD_NUMBER: _ClassVar[int]
    options: Options
    segments: _containers.RepeatedCompositeFieldContainer[TokenSegment]
    def __init__(self, options: _Optional[_Union[Options, _Mapping]] = ..., segments: _Optional[_Iterable[_Union[TokenSegment, _Mapping]]] = ...) -> None: ...

class TokenSegment(_message.Message):
    __slots__ = ("tokens",)
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    tokens: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, tokens: _Optional[_Iterable[int]] = ...) -> None: ...

class ConvertVoiceRequest(_message.Message):
    __slots__ = ("options", "recording")
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    RECORDING_FIELD_NUMBER: _ClassVar[int]
    options: Options
    recording: bytes
    def __init__(self, options: _Optional[_Union[Options, _Mapping]] = ..., recording: _Optional[bytes] = ...) -> None: ...

class SynthesizeResponse(_message.Message):
    __slots__ = ("utterance_id", "audio", "tokens", "segment", "finished", "cancelled", "failed", "word_times")
    UTTERANCE_ID_FIELD_NUMBER: _ClassVar[int]
    AUDIO_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    SEGMENT_FIELD_NUMBER: _ClassVar[int]
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    CANCELLED_FIELD_NUMBER: _ClassVar[int]
    FAILED_FIELD_NUMBER: _ClassVar[int]
    WORD_TIMES_FIELD_NUMBER: _ClassVar[int]
    utterance_id: str
    audio: AudioChunk
    tokens: SpeechTokens
    segment: Segment
    finished: Finished
    cancelled: Cancelled
    failed: Failed
    word_times: WordTimes
    def __init__(self, utterance_id: _Optional[str] = ..., audio: _Optional[_Union[AudioChunk, _Mapping]] = ..., tokens: _Optional[_Union[SpeechTokens, _Mapping]] = ..., segment: _Optional[_Union[Segment, _Mapping]] = ..., finished: _Optional[_Union[Finished, _Mapping]] = ..., cancelled: _Optional[_Union[Cancelled, _Mapping]] = ..., failed: _Optional[_Union[Failed, _Mapping]] = ..., word_times: _Optional[_Union[WordTimes, _Mapping]] = ...) -> None: ...

class AudioChunk(_message.Message):
    __slots__ = ("data", "encoding", "sample_rate", "sample_end")
    DATA_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_RATE_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_END_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    encoding: Encoding
    sample_rate: int
    sample_end: int
    def __init__(self, data: _Optional[bytes] = ..., encoding: _Optional[_Union[Encoding, str]] = ..., sample_rate: _Optional[int] = ..., sample_end: _Optional[int] = ...) -> None: ...

class SpeechTokens(_message.Message):
    __slots__ = ("tokens", "segment")
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    SEGMENT_FIELD_NUMBER: _ClassVar[int]
    tokens: _containers.RepeatedScalarFieldContainer[int]
    segment: int
    def __init__(self, tokens: _Optional[_Iterable[int]] = ..., segment: _Optional[int] = ...) -> None: ...

class WordTimes(_message.Message):
    __slots__ = ("words",)
    WORDS_FIELD_NUMBER: _ClassVar[int]
    words: _containers.RepeatedCompositeFieldContainer[Word]
    def __init__(self, words: _Optional[_Iterable[_Union[Word, _Mapping]]] = ...) -> None: ...

class Word(_message.Message):
    __slots__ = ("text", "text_start", "text_end", "sample_start", "sample_end", "is_estimate")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    TEXT_START_FIELD_NUMBER: _ClassVar[int]
    TEXT_END_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_START_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_END_FIELD_NUMBER: _ClassVar[int]
    IS_ESTIMATE_FIELD_NUMBER: _ClassVar[int]
    text: str
    text_start: int
    text_end: int
    sample_start: int
    sample_end: int
    is_estimate: bool
    def __init__(self, text: _Optional[str] = ..., text_start: _Optional[int] = ..., text_end: _Optional[int] = ..., sample_start: _Optional[int] = ..., sample_end: _Optional[int] = ..., is_estimate: bool = ...) -> None: ...

class Segment(_message.Message):
    __slots__ = ("index", "text", "language", "text_start", "text_end", "sample_start", "sample_end", "num_text_tokens", "num_speech_tokens", "reason", "interleaved", "voice")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    LANGUAGE_FIELD_NUMBER: _ClassVar[int]
    TEXT_START_FIELD_NUMBER: _ClassVar[int]
    TEXT_END_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_START_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_END_FIELD_NUMBER: _ClassVar[int]
    NUM_TEXT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    NUM_SPEECH_TOKENS_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    INTERLEAVED_FIELD_NUMBER: _ClassVar[int]
    VOICE_FIELD_NUMBER: _ClassVar[int]
    index: int
    text: str
    language: str
    text_start: int
    text_end: int
    sample_start: int
    sample_end: int
    num_text_tokens: int
    num_speech_tokens: int
    reason: FinishReason
    interleaved: bool
    voice: str
    def __init__(self, index: _Optional[int] = ..., text: _Optional[str] = ..., language: _Optional[str] = ..., text_start: _Optional[int] = ..., text_end: _Optional[int] = ..., sample_start: _Optional[int] = ..., sample_end: _Optional[int] = ..., num_text_tokens: _Optional[int] = ..., num_speech_tokens: _Optional[int] = ..., reason: _Optional[_Union[FinishReason, str]] = ..., interleaved: bool = ..., voice: _Optional[str] = ...) -> None: ...

class Finished(_message.Message):
    __slots__ = ("reason", "num_text_tokens", "num_speech_tokens", "num_samples", "sample_rate", "encoding", "seed", "warnings", "timings", "request_id")
    REASON_FIELD_NUMBER: _ClassVar[int]
    NUM_TEXT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    NUM_SPEECH_TOKENS_FIELD_NUMBER: _ClassVar[int]
    NUM_SAMPLES_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_RATE_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    TIMINGS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    reason: FinishReason
    num_text_tokens: int
    num_speech_tokens: int
    num_samples: int
    sample_rate: int
    encoding: Encoding
    seed: int
    warnings: _containers.RepeatedScalarFieldContainer[str]
    timings: Timings
    request_id: str
    def __init__(self, reason: _Optional[_Union[FinishReason, str]] = ..., num_text_tokens: _Optional[int] = ..., num_speech_tokens: _Optional[int] = ..., num_samples: _Optional[int] = ..., sample_rate: _Optional[int] = ..., encoding: _Optional[_Union[Encoding, str]] = ..., seed: _Optional[int] = ..., warnings: _Optional[_Iterable[str]] = ..., timings: _Optional[_Union[Timings, _Mapping]] = ..., request_id: _Optional[str] = ...) -> None: ...

class Cancelled(_message.Message):
    __slots__ = ("num_samples", "partial")
    NUM_SAMPLES_FIELD_NUMBER: _ClassVar[int]
    PARTIAL_FIELD_NUMBER: _ClassVar[int]
    num_samples: int
    partial: PartialSegment
    def __init__(self, num_samples: _Optional[int] = ..., partial: _Optional[_Union[PartialSegment, _Mapping]] = ...) -> None: ...

class PartialSegment(_message.Message):
    __slots__ = ("index", "text", "text_start", "text_end", "sample_start")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    TEXT_START_FIELD_NUMBER: _ClassVar[int]
    TEXT_END_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_START_FIELD_NUMBER: _ClassVar[int]
    index: int
    text: str
    text_start: int
    text_end: int
    sample_start: int
    def __init__(self, index: _Optional[int] = ..., text: _Optional[str] = ..., text_start: _Optional[int] = ..., text_end: _Optional[int] = ..., sample_start: _Optional[int] = ...) -> None: ...

class Failed(_message.Message):
    __slots__ = ("code", "message")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    code: int
    message: str
    def __init__(self, code: _Optional[int] = ..., message: _Optional[str] = ...) -> None: ...

class Timings(_message.Message):
    __slots__ = ("text", "first_token", "tokens", "queue", "flow", "vocoder")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    FIRST_TOKEN_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    FLOW_FIELD_NUMBER: _ClassVar[int]
    VOCODER_FIELD_NUMBER: _ClassVar[int]
    text: float
    first_token: float
    tokens: float
    queue: float
    flow: float
    vocoder: float
    def __init__(self, text: _Optional[float] = ..., first_token: _Optional[float] = ..., tokens: _Optional[float] = ..., queue: _Optional[float] = ..., flow: _Optional[float] = ..., vocoder: _Optional[float] = ...) -> None: ...

class SampleTokensRequest(_message.Message):
    __slots__ = ("options", "text", "n")
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    N_FIELD_NUMBER: _ClassVar[int]
    options: Options
    text: str
    n: int
    def __init__(self, options: _Optional[_Union[Options, _Mapping]] = ..., text: _Optional[str] = ..., n: _Optional[int] = ...) -> None: ...

class ScoreTokensRequest(_message.Message):
    __slots__ = ("options", "text", "sequences")
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    SEQUENCES_FIELD_NUMBER: _ClassVar[int]
    options: Options
    text: str
    sequences: _containers.RepeatedCompositeFieldContainer[TokenSegment]
    def __init__(self, options: _Optional[_Union[Options, _Mapping]] = ..., text: _Optional[str] = ..., sequences: _Optional[_Iterable[_Union[TokenSegment, _Mapping]]] = ...) -> None: ...

class Rollout(_message.Message):
    __slots__ = ("samples", "text_ids", "prompt_tokens", "seed", "weights_version", "request_id")
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    TEXT_IDS_FIELD_NUMBER: _ClassVar[int]
    PROMPT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_VERSION_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    samples: _containers.RepeatedCompositeFieldContainer[Sample]
    text_ids: _containers.RepeatedScalarFieldContainer[int]
    prompt_tokens: _containers.RepeatedScalarFieldContainer[int]
    seed: int
    weights_version: int
    request_id: str
    def __init__(self, samples: _Optional[_Iterable[_Union[Sample, _Mapping]]] = ..., text_ids: _Optional[_Iterable[int]] = ..., prompt_tokens: _Optional[_Iterable[int]] = ..., seed: _Optional[int] = ..., weights_version: _Optional[int] = ..., request_id: _Optional[str] = ...) -> None: ...

class Sample(_message.Message):
    __slots__ = ("tokens", "logprobs", "end_logprob", "reason", "num_cached_tokens")
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    LOGPROBS_FIELD_NUMBER: _ClassVar[int]
    END_LOGPROB_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    NUM_CACHED_TOKENS_FIELD_NUMBER: _ClassVar[int]
    tokens: _containers.RepeatedScalarFieldContainer[int]
    logprobs: _containers.RepeatedScalarFieldContainer[float]
    end_logprob: float
    reason: FinishReason
    num_cached_tokens: int
    def __init__(self, tokens: _Optional[_Iterable[int]] = ..., logprobs: _Optional[_Iterable[float]] = ..., end_logprob: _Optional[float] = ..., reason: _Optional[_Union[FinishReason, str]] = ..., num_cached_tokens: _Optional[int] = ...) -> None: ...

class Fingerprint(_message.Message):
    __slots__ = ("digest",)
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    digest: str
    def __init__(self, digest: _Optional[str] = ...) -> None: ...

class LoadAdapterRequest(_message.Message):
    __slots__ = ("name", "path")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    name: str
    path: str
    def __init__(self, name: _Optional[str] = ..., path: _Optional[str] = ...) -> None: ...

class LoadAdapterResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class UnloadAdapterRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class UnloadAdapterResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListAdaptersRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListAdaptersResponse(_message.Message):
    __slots__ = ("names",)
    NAMES_FIELD_NUMBER: _ClassVar[int]
    names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, names: _Optional[_Iterable[str]] = ...) -> None: ...

class LoadWeightsRequest(_message.Message):
    __slots__ = ("path", "wait_seconds")
    PATH_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    path: str
    wait_seconds: float
    def __init__(self, path: _Optional[str] = ..., wait_seconds: _Optional[float] = ...) -> None: ...

class LoadWeightsResponse(_message.Message):
    __slots__ = ("weights_version",)
    WEIGHTS_VERSION_FIELD_NUMBER: _ClassVar[int]
    weights_version: int
    def __init__(self, weights_version: _Optional[int] = ...) -> None: ...

class ListVoicesRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListVoicesResponse(_message.Message):
    __slots__ = ("voices",)
    VOICES_FIELD_NUMBER: _ClassVar[int]
    voices: _containers.RepeatedCompositeFieldContainer[VoiceInfo]
    def __init__(self, voices: _Optional[_Iterable[_Union[VoiceInfo, _Mapping]]] = ...) -> None: ...

class VoiceInfo(_message.Message):
    __slots__ = ("name", "source", "transcript", "prompt_seconds", "is_default", "warnings")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    TRANSCRIPT_FIELD_NUMBER: _ClassVar[int]
    PROMPT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IS_DEFAULT_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    name: str
    source: str
    transcript: str
    prompt_seconds: float
    is_default: bool
    warnings: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., source: _Optional[str] = ..., transcript: _Optional[str] = ..., prompt_seconds: _Optional[float] = ..., is_default: bool = ..., warnings: _Optional[_Iterable[str]] = ...) -> None: ...

class AddVoiceRequest(_message.Message):
    __slots__ = ("name", "clip", "transcript", "replace")
    NAME_FIELD_NUMBER: _ClassVar[int]
    CLIP_FIELD_NUMBER: _ClassVar[int]
    TRANSCRIPT_FIELD_NUMBER: _ClassVar[int]
    REPLACE_FIELD_NUMBER: _ClassVar[int]
    name: str
    clip: bytes
    transcript: str
    replace: bool
    def __init__(self, name: _Optional[str] = ..., clip: _Optional[bytes] = ..., transcript: _Optional[str] = ..., replace: bool = ...) -> None: ...

class RemoveVoiceRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class RemoveVoiceResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ImportVoicesRequest(_message.Message):
    __slots__ = ("spk2info", "replace")
    SPK2INFO_FIELD_NUMBER: _ClassVar[int]
    REPLACE_FIELD_NUMBER: _ClassVar[int]
    spk2info: bytes
    replace: bool
    def __init__(self, spk2info: _Optional[bytes] = ..., replace: bool = ...) -> None: ...

class GetInfoRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class EngineInfo(_message.Message):
    __slots__ = ("model", "backend", "device", "lm_dtype", "acoustic_dtype", "sample_rate", "num_utterances", "num_lm_requests", "num_pages", "num_pages_in_use", "version", "vocoder_dtype", "lm_worker", "arrangement", "has_plain_ops", "clip_device", "fallbacks")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    LM_DTYPE_FIELD_NUMBER: _ClassVar[int]
    ACOUSTIC_DTYPE_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_RATE_FIELD_NUMBER: _ClassVar[int]
    NUM_UTTERANCES_FIELD_NUMBER: _ClassVar[int]
    NUM_LM_REQUESTS_FIELD_NUMBER: _ClassVar[int]
    NUM_PAGES_FIELD_NUMBER: _ClassVar[int]
    NUM_PAGES_IN_USE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    VOCODER_DTYPE_FIELD_NUMBER: _ClassVar[int]
    LM_WORKER_FIELD_NUMBER: _ClassVar[int]
    ARRANGEMENT_FIELD_NUMBER: _ClassVar[int]
    HAS_PLAIN_OPS_FIELD_NUMBER: _ClassVar[int]
    CLIP_DEVICE_FIELD_NUMBER: _ClassVar[int]
    FALLBACKS_FIELD_NUMBER: _ClassVar[int]
    model: str
    backend: str
    device: str
    lm_dtype: str
    acoustic_dtype: str
    sample_rate: int
    num_utterances: int
    num_lm_requests: int
    num_pages: int
    num_pages_in_use: int
    version: str
    vocoder_dtype: str
    lm_worker: str
    arrangement: str
    has_plain_ops: bool
    clip_device: str
    fallbacks: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, model: _Optional[str] = ..., backend: _Optional[str] = ..., device: _Optional[str] = ..., lm_dtype: _Optional[str] = ..., acoustic_dtype: _Optional[str] = ..., sample_rate: _Optional[int] = ..., num_utterances: _Optional[int] = ..., num_lm_requests: _Optional[int] = ..., num_pages: _Optional[int] = ..., num_pages_in_use: _Optional[int] = ..., version: _Optional[str] = ..., vocoder_dtype: _Optional[str] = ..., lm_worker: _Optional[str] = ..., arrangement: _Optional[str] = ..., has_plain_ops: bool = ..., clip_device: _Optional[str] = ..., fallbacks: _Optional[_Iterable[str]] = ...) -> None: ...
