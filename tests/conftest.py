import pytest
from hypothesis import HealthCheck, settings
from servers import Mosquitto, Running

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def started():
    """Takes a server, and kills it when the test ends."""
    servers = []
    yield lambda server: servers.append(server) or server
    for server in servers:
        server.kill()


@pytest.fixture
def broker(tmp_path, started):
    return started(Mosquitto(tmp_path).start())


@pytest.fixture
def run(path, broker, started):
    """Starts a guard on the broker, and waits until it listens."""
    return lambda *options, store=path, **more: started(
        Running(store, broker.url, *options, **more)
    ).ready()
