"""A WebSocket as bytes."""

OPEN = b'{"type": "open", "utterance_id": "a"}'
UPGRADE = (
    b"GET /v1/audio/conversation HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: Upgrade\r\n"
    b"Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
    b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
)


def frame(text, first_byte=0x81):
    """By default, a whole message of text."""
    return bytes([first_byte, 0x80 + len(text), 0, 0, 0, 0]) + text
