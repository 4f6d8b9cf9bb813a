"""A web server for a job to run, and ways to reach it."""

import socket
import sys
import urllib.request
from contextlib import suppress


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def server(port):
    return ("--", sys.executable, "-m", "http.server", "--bind", "127.0.0.1", port)


def get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60) as reply:
        return reply.read()


def answers(url):
    """A node may have a network of its own, so its port can be seen only through the tunnel."""
    with suppress(OSError):
        return get(url)
    return None
