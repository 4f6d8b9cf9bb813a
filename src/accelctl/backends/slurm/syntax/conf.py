"""The syntax that slurm.conf, gres.conf and cgroup.conf share. Reading and editing keep every other byte."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from accelctl.model.errors import BadInput

#: With the lines that continue it.
LONGEST_LINE = 2**20
#: White space as C has it; Python's own also takes in no-break spaces.
BLANK = " \t\n\r\v\f"

_PAIR = re.compile(r'\s*([\w.]+)\s*[-*+/]?=\s*(?:"([^"]*)"|(\S+))(?=\s|\Z)', re.ASCII)
_INCLUDE = re.compile(r"include\s+(\S*)", re.ASCII | re.IGNORECASE)
_BEFORE_COMMENT = re.compile(r"(?:[^#\\]+|\\.?)*+", re.DOTALL)


class Statement(NamedTuple):
    """A line, with the lines that continue it."""

    file: str
    line: int
    raw: str
    #: Keys in lower case, with their values.
    pairs: tuple[tuple[str, str], ...] = ()
    include: str | None = None
    #: Text that is not key=value, which Slurm refuses.
    rest: str = ""

    @property
    def key(self) -> str:
        return self.pairs[0][0] if self.pairs else ""

    @property
    def value(self) -> str:
        return self.pairs[0][1]

    def get(self, *keys: str) -> str | None:
        """The value of the first of the keys that is present. Of a repeated key, the last counts."""
        values = dict(self.pairs)
        return next((values[key] for key in keys if key in values), None)

    def line_of(self, *keys: str) -> int:
        """Where the pair that `get` finds is written."""
        span = _span_of(self.raw, keys) if "\\" in self.raw else None
        return self.line + (self.raw.count("\n", 0, span.start) if span else 0)


class _Span(NamedTuple):
    """Where a pair is in a statement's raw text."""

    written: str
    start: int
    value_start: int
    end: int


def _physical_lines(text: str) -> Iterator[str]:
    return (found[0] for found in re.finditer(r"[^\n]*\n|[^\n]+", text))


def _code(line: str) -> str:
    found = _BEFORE_COMMENT.match(line)
    return found[0] if found else ""


def _continues(code: str) -> bool:
    text = code.rstrip(BLANK)
    return (len(text) - len(text.rstrip("\\"))) % 2 == 1


def continues(raw: str) -> bool:
    """Whether a line that followed this text would be joined to it."""
    return "\\" in raw and _continues(_code(raw.removesuffix("\n").rpartition("\n")[2]))


def _logical(raw: str) -> tuple[str, Sequence[int]]:
    """The text that Slurm parses, and where each of its characters is in the raw text."""
    if "\\" not in raw and "\n" not in raw[:-1]:
        return raw.partition("#")[0], range(len(raw))
    places: list[int] = []
    offset = 0
    for line in _physical_lines(raw):
        code = _code(line)
        kept = code.rstrip(BLANK)[:-1] if _continues(code) else code
        places += (offset + found.end() - 1 for found in re.finditer(r"\\?.", kept, re.DOTALL))
        offset += len(line)
    return "".join(raw[place] for place in places), places


def _matches(text: str) -> Iterator[re.Match[str]]:
    position = 0
    while found := _PAIR.match(text, position):
        yield found
        position = found.end()


@lru_cache(4096)
def _pair(key: str, value: str) -> tuple[str, str]:
    """Cached so that the lines of a large file share their pairs."""
    return key.lower(), value


def _statement(file: str, line: int, raw: str) -> Statement:
    text = _logical(raw)[0]
    if include := _INCLUDE.match(text):
        return Statement(file, line, raw, (), include[1], text[include.end() :].strip(BLANK))
    found = list(_matches(text))
    pairs = tuple([_pair(each[1], each[3] or each[2]) for each in found])
    return Statement(file, line, raw, pairs, None, text[found[-1].end() if found else 0 :].strip(BLANK))


def parse(text: str, file: str = "") -> list[Statement]:
    """Blank lines and comments are statements too, with no pairs."""
    statements = []
    joined: list[str] = []
    first, length = 1, 0
    for line in _physical_lines(text):
        joined.append(line)
        if (length := length + len(line)) > LONGEST_LINE:
            hint = " Its lines end in bare carriage returns; save it with LF." if "\r" in line.rstrip() else ""
            raise BadInput(f"{file}:{first}: the line is longer than the limit of {LONGEST_LINE:,} characters.{hint}")
        if not continues(line):
            statements.append(_statement(file, first, "".join(joined)))
            first, length, joined = first + len(joined), 0, []
    return statements + ([_statement(file, first, "".join(joined))] if joined else [])


def render(statements: Iterable[Statement]) -> str:
    return "".join(statement.raw for statement in statements)


def _spans(raw: str) -> list[_Span]:
    text, places = _logical(raw)
    spans = []
    for found in _matches(text):
        value = places[found.start(3) if found[3] else found.start(2) - 1]
        escaped = raw[value - 1] == "\\"
        spans.append(_Span(found[1], places[found.start(1)], value - escaped, places[found.end() - 1] + 1))
    return spans


@lru_cache(1)
def _spans_by_key(raw: str) -> dict[str, _Span]:
    """Cached, since each fault of a long line asks for its place."""
    return {span.written.lower(): span for span in _spans(raw)}


def _span_of(raw: str, keys: Sequence[str]) -> _Span | None:
    spans = _spans_by_key(raw)
    return next((spans[key] for key in keys if key in spans), None)


def written_key(statement: Statement, key: str) -> str:
    span = _span_of(statement.raw, [key])
    return span.written if span else key


def quoted(value: str) -> str:
    text = re.sub(r"[\\#]", r"\\\g<0>", value)
    return f'"{text}"' if not text or re.search(r"\s", text, re.ASCII) else text


def comments(raw: str) -> list[str]:
    """Each with its line's ending."""
    return [comment for line in _physical_lines(raw) if (comment := line[len(_code(line)) :])]


def _replaced(raw: str, start: int, end: int, text: str) -> str:
    # A comment can sit inside a pair that is continued, and must outlive it.
    return "".join(comments(raw[start:end])) + raw[:start] + text + raw[end:]


def with_value(statement: Statement, key: str, value: str, *aliases: str) -> Statement:
    """Sets the pair that `get` would find, or adds one at the end."""
    span = _span_of(statement.raw, [each.lower() for each in (*aliases, key)])
    if span:
        raw = _replaced(statement.raw, span.value_start, span.end, quoted(value))
    else:
        end = _spans(statement.raw)[-1].end
        raw = _replaced(statement.raw, end, end, f" {key}={quoted(value)}")
    return _statement(statement.file, statement.line, raw)


def without(statement: Statement, *keys: str) -> Statement:
    raw = statement.raw
    for span in reversed(_spans(raw)):
        if span.written.lower() in keys:
            raw = _replaced(raw, len(raw[: span.start].rstrip(" \t")), span.end, "")
    return _statement(statement.file, statement.line, raw)


def without_comments(statement: Statement) -> Statement:
    raw = "".join(
        code.rstrip(" \t") + line[len(line.rstrip("\r\n")) :] if (code := _code(line)) != line else line
        for line in _physical_lines(statement.raw)
    )
    return _statement(statement.file, statement.line, raw)
