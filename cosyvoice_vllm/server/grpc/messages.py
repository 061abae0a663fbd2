"""Parses protobuf messages, after counting their fields: each costs more than its bytes."""

from collections.abc import Callable, Iterator
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import DecodeError

from cosyvoice_vllm.core.errors import InvalidRequestError

MAX_FIELDS = 20_000  # the most pronunciations take 15,000
_MAX_PACKED_BYTES = 4 << 20  # several times what the most speech tokens take
_NOT_NUMBERS = (
    FieldDescriptor.TYPE_STRING,
    FieldDescriptor.TYPE_BYTES,
    FieldDescriptor.TYPE_MESSAGE,
)
_VARINT = 0
_LENGTH = 2
_FIXED_SIZES = {1: 8, 5: 4}  # by wire type


def read_message(data: bytes, kind: Descriptor | None, parse: Callable[[bytes], Any] | None) -> Any:
    """Check a message's size, and parse it if `parse` is given. Nested fields need `kind`."""
    try:
        if len(data) > 2 * MAX_FIELDS:  # a field takes two bytes at least
            _check_size(memoryview(data), kind)
        return data if parse is None else parse(data)
    except DecodeError as error:
        raise InvalidRequestError("The request cannot be decoded.") from error


def _check_size(data: memoryview, kind: Descriptor | None) -> None:
    num_packed = 0
    for num_fields, num_bytes in enumerate(_packed_sizes(data, kind), 1):
        num_packed += num_bytes
        if num_fields > MAX_FIELDS:
            raise InvalidRequestError(f"The message holds more than {MAX_FIELDS:,} fields.")
        if num_packed > _MAX_PACKED_BYTES:
            raise InvalidRequestError(
                f"The message holds more than {_MAX_PACKED_BYTES >> 20} MiB of tokens."
            )


def _packed_sizes(data: memoryview, kind: Descriptor | None) -> Iterator[int]:
    """Yield, for every field at every depth, how many bytes of numbers it holds."""
    while data:
        number, content, data = _next_field(data)
        field = None if kind is None else kind.fields_by_number.get(number)
        yield 0 if field is None or field.type in _NOT_NUMBERS else len(content)
        if field is not None and field.message_type is not None:
            yield from _packed_sizes(content, field.message_type)


def _next_field(data: memoryview) -> tuple[int, memoryview, memoryview]:
    """Return the first field's number and content, and the bytes that follow it."""
    tag, data = _next_varint(data)
    number, wire_type = divmod(tag, 8)
    if wire_type == _VARINT:
        return number, data[:0], _next_varint(data)[1]
    if wire_type == _LENGTH:
        size, data = _next_varint(data)
    elif (size := _FIXED_SIZES.get(wire_type, 0)) == 0:
        raise DecodeError
    return number, data[:size], data[size:]


def _next_varint(data: memoryview) -> tuple[int, memoryview]:
    value = 0
    for index, byte in enumerate(data[:10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, data[index + 1 :]
    raise DecodeError
