"""Each connection takes a file descriptor, of which a process has only so many."""

import resource

_OWN_FILES = 256  # for the model, vLLM's sockets, voices and uploads
_MOST_CONNECTIONS = 16_384
_LEAST_CONNECTIONS = 32


def raise_file_limit() -> None:
    """Up to what the ports can use, if the hard limit allows. The usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OWN_FILES + 2 * _MOST_CONNECTIONS
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(wanted, hard)), hard))


def connections_per_port() -> int:
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return max(_LEAST_CONNECTIONS, min((soft - _OWN_FILES) // 2, _MOST_CONNECTIONS))
