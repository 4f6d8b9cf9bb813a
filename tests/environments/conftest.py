import os
import threading
from contextlib import ExitStack, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from accelctl.environments.tables import builds
from accelctl.hardware import catalogue as catalogues
from accelctl.hardware.versions import numbers
from accelctl.settings.config import Settings
from tests.beds.machine import MachineBed
from tests.environments.packages import PYTHON, Environment, wheel

#: The newest for the Python that runs the tests.
JAX = next(each.version for each in builds("jax") if numbers(PYTHON) in each.pythons)


def faults(report):
    """The codes of all but the findings that only inform."""
    return [each["code"] for each in report["findings"] if each["severity"] != "info"]


@pytest.fixture(scope="session")
def catalogue():
    return catalogues.load(Settings("", ""))


@pytest.fixture
def environment(user):
    """First on the user's PATH."""
    made = Environment(user.home / "env")
    user.env["PATH"] = f"{made.python.parent}:{user.env['PATH']}"
    return made


@pytest.fixture
def machine(user):
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(MachineBed(user, **settings))


class _Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        index = self.server.index
        index.asked.append(self.path)
        if index.held and index.held in self.path and self.path.endswith(".whl"):
            index.reached.set()
            index.released.wait(100)
        with suppress(ConnectionError):
            super().do_GET()

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    #: uv asks for all at once, and a connection that finds no room waits a second.
    request_queue_size = 64


class Index:
    """A package index on loopback. A download whose name has `held` in it waits for `released`."""

    def __init__(self, folder):
        self.folder, self.asked, self.held = folder, [], None
        self.reached, self.released = threading.Event(), threading.Event()
        self.server = _Server(("127.0.0.1", 0), partial(_Handler, directory=folder))
        self.server.index = self
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        self.env = {"UV_DEFAULT_INDEX": self.url, "UV_PYTHON_DOWNLOADS": "never", "UV_NO_CACHE": "1"}
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()

    def add(self, name, version, requires=(), files=None):
        return wheel(self.folder / name, name, version, requires, files)


@pytest.fixture
def index(user, tmp_path):
    """It has a jax that only imports, with CUDA 12 and 13, and some small packages."""
    made = Index(tmp_path / "index")
    parts = ("nvidia-cudnn-cu{}", "jax-cuda{}-plugin")
    extras = [f'{part}; extra == "cuda{{}}"'.format(major, major) for part in parts for major in (12, 13)]
    for major in (12, 13):
        made.add(f"jax-cuda{major}-plugin", JAX)
    made.add("jax", JAX, ["numpy>=2", *extras, 'numpy; extra == "cuda12-local"'])
    for name in ("nvidia-cuda-runtime", "nvidia-cuda-nvcc"):
        made.add(f"{name}-cu12", "12.9.1")
        made.add(name, "13.5.1")
    for major, version in ((12, "9.10.2"), (12, "9.29.0"), (13, "9.29.0")):
        made.add(f"nvidia-cudnn-cu{major}", version, files={"nvidia/cudnn/lib/libcudnn.so.9": ""})
    for name, version in (("numpy", "1.26.0"), ("numpy", "2.1.0"), ("extra", "1.0"), ("other", "1.0")):
        made.add(name, version)
    user.env.update(made.env)
    yield made
    made.released.set()
    made.server.shutdown()
    made.server.server_close()


@pytest.fixture
def online(user, tmp_path_factory):
    """For tests marked `package_index`: `user` reaches the index as this process does, and nothing else."""
    kept = ("UV_", "PIP_INDEX", "SSL_", "HTTP", "NO_PROXY", "http", "no_proxy")
    user.env.update({name: value for name, value in os.environ.items() if name.startswith(kept)})
    user.env.update(UV_PYTHON_DOWNLOADS="never")
    user.env.setdefault("UV_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "uv-cache"))
    return user
