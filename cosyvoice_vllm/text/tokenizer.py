"""The model's byte-level BPE, for whole text and for text that is still arriving."""

import json
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import regex
from tokenizers import decoders
from tokenizers.models import BPE
from tokenizers.pre_tokenizers import ByteLevel

from cosyvoice_vllm.checkpoint.prompt_format import DELIMITER
from cosyvoice_vllm.core.errors import ModelFolderError
from cosyvoice_vllm.text.patterns import Pattern, any_of
from cosyvoice_vllm.text.tags import CONTROL_TOKENS, PHONEME_TAGS, TAGS

# Qwen2's pre-tokenizer. No merge crosses from one of its pieces to the next.
_PIECE = Pattern(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_END_OF_SYSTEM = "<|endofsystem|>"  # no prompt uses it, but the ids after it depend on it
_KNOWN = (*CONTROL_TOKENS, *TAGS, _END_OF_SYSTEM, *PHONEME_TAGS)  # in the order of their ids
_SURROGATE = Pattern(r"\p{Cs}")
_LETTER = Pattern(r"\p{L}")
_WIDE_LETTERS = Pattern(r"[\p{L}--\p{ASCII}]{2}", regex.V1)
_BYTE_LEVEL = ByteLevel(add_prefix_space=False, use_regex=False)
_DECODER = decoders.ByteLevel()


class Tokenizer:
    """The text tokenizer of a CosyVoice-BlankEN folder. Threads may share it."""

    def __init__(self, folder: Path, *, extended: bool = False) -> None:
        """`extended` adds CosyVoice3's tags for phonemes and pinyin."""
        vocab = _read_vocab(folder)
        merges = _read_merges(folder, vocab)
        self._special = _read_special(folder)
        self.is_extended = extended
        self.added_tokens = _own(self._special)  # a fine-tune's, which are tags too
        self.size: int = max(*vocab.values(), *self._special.values()) + 1
        known = _KNOWN if extended else CONTROL_TOKENS + TAGS
        for token in known:
            if token not in self._special:
                self._special[token] = self.size
                self.size += 1
        tags = TAGS + self.added_tokens + (PHONEME_TAGS if extended else ())
        self.end_of_prompt_id: int = self._special[DELIMITER]
        self._tag = Pattern(f"({any_of(tags)})")
        self._tag_or_control = Pattern(f"({any_of(known + self.added_tokens)})")
        self._tag_prefixes = {_bare(tag[:end]) for tag in tags for end in range(1, len(tag))}
        # A combining stroke would turn a tag's final > into ≯, so even a whole one is not certain.
        self._tag_prefixes |= {tag for tag in tags if tag.endswith(">")}
        self._tag_initials = {_bare(tag)[:1] for tag in tags}
        self._longest_tag = max(len(unicodedata.normalize("NFD", tag)) for tag in tags)
        self._tokens = {id_: token for token, id_ in vocab.items()}
        self._tokens |= {id_: _to_bytes(token) for token, id_ in self._special.items() if token}
        self._bpe = BPE(vocab, merges)
        # The merges that could join across the start of a non-ASCII character. UTF-8's lead
        # bytes stand for themselves in the byte-level alphabet.
        self._joins: dict[str, list[str]] = defaultdict(list)
        for left, right in merges:
            if "\xc2" <= right[0] <= "\xf4":
                self._joins[left].append(right)

    def encode(self, text: str, *, control: bool = False) -> list[int]:
        """The ids of a whole text. A tag is one token, however its accents are composed.

        `control` reads the text as upstream does: `<|...|>` tokens are single tokens too, and all
        of them are found before accents are composed.
        """
        if not control:
            return self._encode_pieces(_split(_compose(text), self._tag))
        return self._encode_pieces(_split(text, self._tag_or_control, _compose))

    def num_bytes(self, token_id: int) -> int:
        """The length of a token's text in UTF-8."""
        return len(self._tokens[token_id])

    def decode(self, ids: Iterable[int]) -> str:
        """The text of these ids, leaving out any that this tokenizer lacks."""
        return str(_DECODER.decode([self._tokens[id_] for id_ in ids if id_ in self._tokens]))

    def stream(self) -> "TokenStream":
        return TokenStream(self)

    def _encode_pieces(self, pieces: Iterable[str]) -> list[int]:
        ids: list[int] = []
        for piece in pieces:
            if piece in self._special:
                ids.append(self._special[piece])
            else:
                ids.extend(token.id for token in self._bpe.tokenize(_to_bytes(piece)))
        return ids

    def _settled_length(self, text: str) -> int:
        """The length without final marks, which may be reordered, or what may become a tag."""
        length = len(text)
        while length and unicodedata.combining(text[length - 1]):
            length -= 1
        for start in range(max(0, length - self._longest_tag), length):
            may_start = _bare(text[start])[:1] in self._tag_initials
            if may_start and _bare(text[start:length]) in self._tag_prefixes:
                tags = self._tag.finditer(text)
                return next((tag.start() for tag in tags if tag.start() < start < tag.end()), start)
        return length

    def _may_join(self, left: str, right: str) -> bool:
        """Whether a merge could cross from `left` into `right`, however `right` goes on."""
        left, right = _to_bytes(left), _to_bytes(right)
        return any(
            right.startswith(partner) or partner.startswith(right)
            for start in range(len(left))
            for partner in self._joins.get(left[start:], ())
        )


class TokenStream:
    """Gives the ids of `Tokenizer.encode` for the whole text, each once nothing can change it."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._held = ""

    def push(self, text: str, *, is_word_end: bool = False) -> list[int]:
        """The ids that are now certain. With `is_word_end`, no letter or accent comes next."""
        held = _compose(self._held + text)
        settled = self._tokenizer._settled_length(held)
        pieces = _split(held[:settled], self._tokenizer._tag)
        is_complete = is_word_end and settled == len(held) and _LETTER.match(held[-1:])
        if pieces and not is_complete:
            last = pieces.pop()
            # A line break that is still to come would regroup all the white space before it.
            while last.isspace() and pieces and pieces[-1].isspace():
                last = pieces.pop()
            if last not in self._tokenizer._special and (cut := self._cut_inside(last)):
                pieces.append(last[:cut])
        self._held = held[sum(map(len, pieces)) :]
        return self._tokenizer._encode_pieces(pieces)

    def end(self) -> list[int]:
        """The remaining ids. The stream is then empty and can take another text."""
        held, self._held = self._held, ""
        return self._tokenizer.encode(held)

    def _cut_inside(self, piece: str) -> int:
        """The last place where a run of letters without spaces, as in Chinese, can be cut."""
        stable = piece[:-1]  # a combining mark may yet change the last character
        for cut in range(len(stable) - 1, 0, -1):
            if _WIDE_LETTERS.match(stable, cut - 1) and not self._tokenizer._may_join(
                stable[:cut], stable[cut:]
            ):
                return cut
        return 0


def read_added_tokens(folder: Path) -> tuple[str, ...]:
    """The tokens that a fine-tune has added, from a CosyVoice-BlankEN folder."""
    return _own(_read_special(folder))


def _own(tokens: Iterable[str]) -> tuple[str, ...]:
    return tuple(token for token in tokens if token and token not in _KNOWN)


@lru_cache(maxsize=8192)
def _bare(text: str) -> str:
    """A text without its accents, which may still be arriving."""
    parts = unicodedata.normalize("NFD", text)
    return "".join(part for part in parts if not unicodedata.combining(part))


def _compose(text: str) -> str:
    return unicodedata.normalize("NFC", _SURROGATE.sub("\ufffd", text))


def _split(text: str, special: Pattern, prepare: Callable[[str], str] = str) -> list[str]:
    pieces: list[str] = []
    for index, part in enumerate(special.split(text)):
        pieces += [part] if index % 2 else _PIECE.findall(prepare(part))
    return pieces


def _to_bytes(text: str) -> str:
    return str(_BYTE_LEVEL.pre_tokenize_str(text)[0][0])


@contextmanager
def _reading(path: Path) -> Iterator[str]:
    """A file's text. A ValueError in the block is reported as damage to the file."""
    try:
        yield path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ModelFolderError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise ModelFolderError(f"{path} is damaged: {error}.") from error


def _read_vocab(folder: Path) -> dict[str, int]:
    with _reading(folder / "vocab.json") as text:
        vocab = json.loads(text)
        if not isinstance(vocab, dict) or not all(
            isinstance(id_, int) and 0 <= id_ < 2**31 for id_ in vocab.values()
        ):
            raise ValueError("it does not map tokens to ids")
        if not vocab.keys() >= set(ByteLevel.alphabet()):
            raise ValueError("it lacks a token for some bytes")
    return vocab


def _read_merges(folder: Path, vocab: dict[str, int]) -> list[tuple[str, str]]:
    merges = []
    with _reading(folder / "merges.txt") as text:
        for number, line in enumerate(text.split("\n"), 1):
            if not line or line.startswith("#version"):
                continue
            left, _, right = line.partition(" ")
            if left not in vocab or right not in vocab or left + right not in vocab:
                raise ValueError(f"line {number} is not a merge of two tokens in vocab.json")
            merges.append((left, right))
        if not merges:
            raise ValueError("it holds no merges")
    return merges


def _read_special(folder: Path) -> dict[str, int]:
    with _reading(folder / "tokenizer_config.json") as text:
        try:
            added = json.loads(text)["added_tokens_decoder"]
            return {token["content"]: int(id_) for id_, token in added.items()}
        except (AttributeError, KeyError, TypeError):
            raise ValueError("it has no valid added_tokens_decoder") from None
