"""A request as data, which the dry run prints and the client sends."""

import json
import os
import shlex
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from accelctl.google.config import GcloudConfig

Json = dict[str, Any]


class Request(NamedTuple):
    #: As in `tpu.googleapis.com`.
    service: str
    method: str
    #: Below the service's endpoint, already quoted.
    path: str
    query: Mapping[str, str] = {}
    body: Json | None = None
    #: Set where sending it twice does no more than sending it once. A GET or a `requestId` implies that.
    harmless_twice: bool = False

    @property
    def is_repeatable(self) -> bool:
        return self.harmless_twice or self.method == "GET" or "requestId" in self.query

    def with_query(self, **more: str) -> "Request":
        return self._replace(query={**self.query, **more})

    def url(self, config: GcloudConfig) -> str:
        query = "?" + urlencode(self.query, quote_via=quote) if self.query else ""
        return config.endpoint(self.service) + self.path + query

    def as_curl(self, config: GcloudConfig) -> str:
        lines = [f"curl -X {self.method}", '-H "Authorization: Bearer $(gcloud auth print-access-token)"']
        if self.body is not None:
            lines += ['-H "Content-Type: application/json"', "-d " + shlex.quote(json.dumps(self.body))]
        elif self.method == "POST":
            lines.append('-H "Content-Length: 0"')
        return " \\\n  ".join([*lines, shlex.quote(self.url(config))])

    def described(self, config: GcloudConfig) -> Json:
        return {"method": self.method, "url": self.url(config), "body": self.body, "curl": self.as_curl(config)}


def new_request_id() -> str:
    """A version 4 UUID."""
    digits = os.urandom(16).hex()
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-a{digits[17:20]}-{digits[20:]}"


def pruned(fields: Mapping[str, Any]) -> Json:
    """Without those that are None or empty. False and 0 stay."""
    return {key: value for key, value in fields.items() if value not in (None, "", (), [], {})}
