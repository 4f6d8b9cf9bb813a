"""scontrol's one-line records of `Key=value` words."""

import re
from collections.abc import Mapping


def records(text: str, first_key: str) -> list[dict[str, str]]:
    # Free text such as Reason= comes late in a line, so the first value of a key is the real one.
    return [
        dict(reversed([word.partition("=")[::2] for word in line.split() if "=" in word]))
        for line in text.split("\n")
        if line.startswith(first_key + "=")
    ]


def number_at(fields: Mapping[str, str], key: str) -> int | None:
    match = re.match(r"[0-9]{1,18}", fields.get(key, ""))
    return int(match[0]) if match else None


def names_in(text: str | None) -> tuple[str, ...]:
    return () if text in (None, "(null)", "N/A") else tuple(filter(None, str(text).split(",")))
