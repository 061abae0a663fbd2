"""A pytest plug-in that keeps the frameworks' Python code to loopback, from their import on."""

import sys

import pytest

LOOPBACK = (None, "localhost", "127.0.0.1", "::1")
refused = []


def refuse_other_hosts(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in LOOPBACK:
        refused.append(host)
        raise OSError(f"Tests talk to loopback only, and not to {host}.")


sys.addaudithook(refuse_other_hosts)


@pytest.fixture(autouse=True)
def nothing_was_refused():
    """A framework may swallow the error."""
    yield
    assert refused == []
