"""The HTTP side of the emulator."""

import json
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from tests.stand_ins.google.faults import HangUp
from tests.stand_ins.google.service import Call, Raw


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self):
        path, _, query = self.path.partition("?")
        size = int(self.headers.get("Content-Length", 0))
        data = self.rfile.read(size)
        try:
            if len(data) < size:
                raise HangUp
            reply = self.server.answer(Call(self.command, path, dict(parse_qsl(query, True)), self.headers, data))
        except HangUp:
            self.close_connection = True
            return
        self.send_response(reply.status)
        for name, value in {"Content-Length": len(reply.data), **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(reply.data)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_CONNECT = _serve

    def handle(self):
        with suppress(ConnectionError):  # tests kill clients
            super().handle()

    def date_time_string(self, timestamp=None):
        return super().date_time_string(self.server.now())

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, answer, now):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.now = now


def json_reply(value, status=200):
    return Raw(status, json.dumps(value).encode(), {"Content-Type": "application/json; charset=UTF-8"})
