"""A folder in Cloud Storage. The client uses this too, with its own `Exchange`. Every request is safe to repeat."""

import base64
import calendar
import hashlib
import json
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable, Dict, Iterable, Iterator, List, NamedTuple, Optional, TypeVar
from urllib.parse import quote, urlencode

from ..system import files
from .web import Exchange, Reply

_T = TypeVar("_T")
_R = TypeVar("_R")
#: A multiple of 256 KiB, as a resumable upload demands.
CHUNK = 8 << 20
_MOST_STALLS = 5


class Stored(NamedTuple):
    #: Below the folder. That of a folder within it ends with a slash.
    name: str
    size: int = 0
    updated: float = 0
    #: Absent for a composed object.
    md5: Optional[str] = None


def in_parallel(work: Callable[[_T], _R], items: Iterable[_T], width: int = 16) -> List[_R]:
    todo = list(items)
    if len(todo) < 2:
        return list(map(work, todo))
    pool = ThreadPoolExecutor(min(width, len(todo)))
    try:
        return list(pool.map(work, todo))
    finally:
        pool.shutdown(wait=False)


def moment(text: str) -> float:
    """Of a time as Google writes it in UTC."""
    *whole, fraction = re.split("[-T:]", text.rstrip("Z"))
    return calendar.timegm((*map(int, whole), 0)) + float(fraction)


def new_md5() -> Any:
    try:
        return hashlib.md5(usedforsecurity=False)
    except TypeError:  # before Python 3.9
        return hashlib.md5()


def encoded(md5: Any) -> str:
    return base64.b64encode(md5.digest()).decode()


class Bucket:
    def __init__(self, exchange: Exchange, endpoint: str, url: str) -> None:
        """`url` is gs://BUCKET, perhaps with a folder."""
        self.exchange, self._endpoint, self.url = exchange, endpoint, url
        self.name, _, folder = url[len("gs://") :].partition("/")
        self._prefix = folder.rstrip("/") + "/" if folder else ""

    def at(self, url: str) -> "Bucket":
        return Bucket(self.exchange, self._endpoint, url)

    def address(self, name: str) -> str:
        return "{}b/{}/o/{}".format(self._endpoint, self.name, quote(self._prefix + name, safe=""))

    def upload_address(self, name: str, kind: str, **more: str) -> str:
        query = urlencode(dict(more, uploadType=kind, name=self._prefix + name), quote_via=quote)
        return "{}b/{}/o?{}".format(re.sub(r"(storage/v1/)$", r"upload/\1", self._endpoint), self.name, query)

    def read(self, name: str, start: int = 0, length: Optional[int] = None) -> Optional[bytes]:
        """None if there is no such object."""
        if length == 0:
            return b""
        headers = {"Accept-Encoding": "gzip"}  # or Google would unpack what was stored packed, and ignore the range
        if length is not None:
            headers["Range"] = f"bytes={start}-{start + length - 1}"
        reply = self.exchange("GET", self.address(name) + "?alt=media", None, headers, (404, 416))
        return None if reply.status == 404 else b"" if reply.status == 416 else reply.data

    def chunks(self, name: str, size: int, start: int = 0) -> Iterator[bytes]:
        """Fewer bytes if the object is short or gone. The caller checks a digest."""
        for offset in range(start, start + size, CHUNK):
            yield self.read(name, offset, min(CHUNK, start + size - offset)) or b""

    def read_json(self, name: str) -> Any:
        data = self.read(name)
        return None if data is None else files.loads(data)

    def _put(self, name: str, data: bytes, **condition: str) -> bool:
        md5 = new_md5()
        md5.update(data)
        headers = {"Content-Type": "application/octet-stream", "X-Goog-Hash": "md5=" + encoded(md5)}
        address = self.upload_address(name, "media", **condition)
        return self.exchange("POST", address, data, headers, (412,)).status != 412

    def write(self, name: str, data: bytes) -> None:
        self._put(name, data)

    def write_json(self, name: str, value: Any) -> None:
        self._put(name, files.dumps(value))

    def create(self, name: str, value: Any) -> Any:
        """The first writer wins. Returns what is stored, which after a lost reply is `value` all the same."""
        return value if self._put(name, files.dumps(value), ifGenerationMatch="0") else self.read_json(name)

    def delete(self, name: str) -> None:
        self.exchange("DELETE", self.address(name), None, {}, (404,))

    def pages(self, prefix: str = "", shallow: bool = False) -> Iterator[List[Stored]]:
        query = {"prefix": self._prefix + prefix, "fields": "items(name,size,updated,md5Hash),prefixes,nextPageToken"}
        query.update({"delimiter": "/"} if shallow else {})
        skip = len(self._prefix)
        while True:
            address = f"{self._endpoint}b/{self.name}/o?{urlencode(query, quote_via=quote)}"
            reply = self.exchange("GET", address, None, {}, (404,))
            page = {} if reply.status == 404 else json.loads(reply.data.decode())
            yield [Stored(folder[skip:]) for folder in page.get("prefixes", ())] + [
                Stored(each["name"][skip:], int(each["size"]), moment(each["updated"]), each.get("md5Hash"))
                for each in page.get("items", ())
            ]
            if not page.get("nextPageToken"):
                return
            query["pageToken"] = page["nextPageToken"]

    def list(self, prefix: str = "", shallow: bool = False) -> List[Stored]:
        """Empty if there is no such bucket."""
        return [each for page in self.pages(prefix, shallow) for each in page]


class Writer:
    """Uploads a stream in bounded memory. The object appears on `close`, if Google's checksum agrees, or never."""

    def __init__(self, bucket: Bucket, name: str) -> None:
        self._bucket, self._name = bucket, name
        self._buffer, self._md5 = bytearray(), new_md5()
        self._session: Optional[str] = None
        self._stored = 0
        self.size = 0

    def write(self, data: bytes) -> None:
        self._md5.update(data)
        self._buffer += data
        self.size += len(data)
        while len(self._buffer) > CHUNK:
            self._send(CHUNK, "*", {})

    def close(self) -> None:
        if self._session is None:
            self._bucket.write(self._name, bytes(self._buffer))
        while self._session is not None and self._buffer:
            self._send(len(self._buffer), str(self.size), {"X-Goog-Hash": "md5=" + encoded(self._md5)})

    def _put(self, length: int, total: str, headers: Dict[str, str]) -> Reply:
        if self._session is None:
            opening = self._bucket.upload_address(self._name, "resumable")
            self._session = self._bucket.exchange("POST", opening, b"", {}, ()).headers["location"]
        span = {"Content-Range": f"bytes {self._stored}-{self._stored + length - 1}/{total}"}
        body = bytes(memoryview(self._buffer)[:length])
        return self._bucket.exchange("PUT", self._session, body, dict(headers, **span), (308, 404, 410))

    def _send(self, length: int, total: str, headers: Dict[str, str]) -> None:
        """Google may keep only a part of what it is sent, and says how much."""
        for _ in range(_MOST_STALLS):
            reply = self._put(length, total, headers)
            if reply.status in (404, 410):
                break
            stored = int(reply.headers.get("range", "0--1").partition("-")[2]) + 1 if reply.status == 308 else self.size
            if stored > self._stored:
                del self._buffer[: stored - self._stored]
                self._stored = stored
                return
        raise ConnectionError(f"Google dropped the upload of {self._bucket.url}/{self._name}")
