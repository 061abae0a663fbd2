"""The tests' keys, and ways to send one."""

import json

KEY, OTHER_KEY, ADMIN_KEY = "first/key+???>>>=", "second-key", "admin-key"
BRIEF = {"max_tokens": 10}


def bearer(key):
    return {} if key is None else {"Authorization": f"Bearer {key}"}


def say(socket, text="Yes.", **options):
    """The last event of one utterance on a WebSocket."""
    opening = {"type": "open", "options": {**BRIEF, **options}}
    messages = opening, {"type": "text", "text": text}, {"type": "end"}
    for message in messages:
        socket.send(json.dumps({**message, "utterance_id": "a"}))
    events = map(json.loads, socket)
    return next(event for event in events if event["type"] in ("finished", "failed", "error"))
