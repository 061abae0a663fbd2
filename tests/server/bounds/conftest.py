import socket
from contextlib import ExitStack

import httpx
import pytest

from cosyvoice_vllm.core.settings import Settings
from cosyvoice_vllm.engine.engine import Engine
from cosyvoice_vllm.server.access import Access
from cosyvoice_vllm.server.server import Server
from tests.paths import DEMO
from tests.server.access.keys import ADMIN_KEY


@pytest.fixture(scope="package")
def engine(tmp_path_factory):
    voices = tmp_path_factory.mktemp("voices")
    engine = Engine(Settings(model_dir=DEMO, backend="torch", device="cpu", voice_dir=voices))
    yield engine
    engine.close()


@pytest.fixture
def start(engine):
    """Starts a server in this process. It has an `http` client and a `socket_url`."""
    servers = []

    def start(served=engine, tls=None, port=0, **arguments):
        access = Access(admin_key=ADMIN_KEY, tls=tls)
        server = Server("127.0.0.1", port, 0, access=access, **arguments)
        servers.append(server)
        server.serve(served)
        server.http = httpx.Client(base_url=f"http://{server.http_address}", timeout=300)
        server.socket_url = f"ws://{server.http_address}/v1/audio/conversation"
        return server

    yield start
    for server in servers:
        server.http.close()
        server.stop()


@pytest.fixture
def dial():
    with ExitStack() as stack:

        def dial(address):
            host, port = address.split(":")
            return stack.enter_context(socket.create_connection((host, int(port)), timeout=60))

        yield dial
