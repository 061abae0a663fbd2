import ssl
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest
import trustme

from cosyvoice_vllm.server.access import Access
from cosyvoice_vllm.server.listening import Tls
from cosyvoice_vllm.server.server import Server
from tests.server.access.keys import ADMIN_KEY, KEY, OTHER_KEY


@pytest.fixture(scope="session")
def pem(tmp_path_factory):
    """The files of a new authority, and of its certificate for loopback."""
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    files = SimpleNamespace(**{name: folder / f"{name}.pem" for name in ("ca", "cert", "key")})
    issued = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(files.ca)
    issued.cert_chain_pems[0].write_to_path(files.cert)
    issued.private_key_pem.write_to_path(files.key)
    return files


@pytest.fixture(scope="session")
def trust(pem):
    return ssl.create_default_context(cafile=pem.ca)


@pytest.fixture(scope="module")
def start(synthesizer, trust):
    """Starts a server around the shared engine. Its `http` is a client that sends no key."""
    with ExitStack() as stack:

        def start(**access):
            server = Server("127.0.0.1", 0, 0, access=Access(**access))
            stack.callback(server.stop)
            server.serve(synthesizer._engine)
            url = f"{'https' if 'tls' in access else 'http'}://{server.http_address}"
            server.socket_url = f"{url.replace('http', 'ws')}/v1/audio/conversation"
            server.http = stack.enter_context(httpx.Client(base_url=url, verify=trust, timeout=300))
            return server

        yield start


@pytest.fixture(scope="module")
def locked(start, pem):
    return start(api_keys=[KEY, OTHER_KEY], admin_key=ADMIN_KEY, tls=Tls(pem.cert, pem.key))


@pytest.fixture(scope="module")
def keyless(start):
    return start()
