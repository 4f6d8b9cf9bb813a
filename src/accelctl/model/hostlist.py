"""Host lists: `n[01-03,7]`, `a[1-2],b5`, `r2i[4-7]n[0-8]`."""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import groupby, product

from accelctl.model.errors import BadInput

MOST_HOSTS = 200_000
#: Of a name that has brackets, without them.
LONGEST_STEM = 255

_NAME = r"(?:[^,\s\[\]]|\[[^\[\]]*\])+"
_ONE_NAME = re.compile(r"[^,\s\[\]]+")


def _spans(ranges: str, whole: str) -> list[tuple[range, int]]:
    spans = []
    for part in ranges.split(","):
        match = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", part)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise BadInput(f"the host list {whole[:80]!r} has a bad range, {part[:40]!r}.")
        spans.append((range(int(match[1]), int(match[2] or match[1]) + 1), len(match[1])))
    return spans


def _patterns(text: str) -> list[tuple[list[str], list[list[tuple[range, int]]]]]:
    """Each name's pieces, of which every second is a bracket, and the spans of those brackets."""
    if re.sub(_NAME, "", text).replace(",", "").strip():
        raise BadInput(f"the host list {text[:80]!r} has an unmatched bracket.")
    names = [re.split(r"\[(.*?)\]", name) for name in re.findall(_NAME, text)]
    if any(len(pieces) > 1 and len("0".join(pieces[::2])) > LONGEST_STEM for pieces in names):
        raise BadInput(f"the host list {text[:80]!r} has a name longer than the limit of {LONGEST_STEM} characters.")
    return [(pieces, [_spans(ranges, text) for ranges in pieces[1::2]]) for pieces in names]


def size(text: str) -> int:
    """How many names there are, without making them."""
    if _ONE_NAME.fullmatch(text):
        return 1
    return sum(math.prod(sum(len(span) for span, _ in spans) for spans in brackets) for _, brackets in _patterns(text))


def expand(text: str) -> list[str]:
    if _ONE_NAME.fullmatch(text):
        return [text]
    if size(text) > MOST_HOSTS:
        raise BadInput(f"the host list {text[:80]!r} has more than the limit of {MOST_HOSTS:,} names.")
    hosts: list[str] = []
    for pieces, brackets in _patterns(text):
        numbers = [[str(number).zfill(width) for span, width in spans for number in span] for spans in brackets]
        for choice in product(*numbers):
            pieces[1::2] = choice
            hosts.append("".join(pieces))
    return hosts


def _runs(numbers: list[str]) -> str:
    runs: list[list[str]] = []
    for number in numbers:
        if runs and number == str(int(runs[-1][1]) + 1).zfill(len(runs[-1][0])):
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(first if first == last else f"{first}-{last}" for first, last in runs)


def fold(hosts: Iterable[str]) -> str:
    def split(host: str) -> tuple[str, int, str]:
        prefix = host.rstrip("0123456789")
        return (prefix, len(host) - len(prefix), host[len(prefix) :]) if len(host) - len(prefix) < 10 else (host, 0, "")

    parts = []
    for (prefix, _), group in groupby(sorted(map(split, set(hosts))), key=lambda host: (host[0], bool(host[1]))):
        numbers = [number for _, _, number in group]
        parts.append(prefix + numbers[0] if len(numbers) == 1 else f"{prefix}[{_runs(numbers)}]")
    return ",".join(parts)


def fold_in_order(names: Sequence[str]) -> str:
    """For lists whose order matters, such as device files and addresses."""
    folded = fold(names)
    return folded if expand(folded) == list(names) else ",".join(names)
