"""Jobs as `qstat -xml` lists them and as `qstat -j` describes them. Pure."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from accelctl.backends.gridengine.syntax import xml_elements
from accelctl.runner.store import ranges

_LABEL = re.compile(r"\.accelctl-([0-9a-f]+)-(?:([0-9]{1,9})|gate[0-9]+)\Z")
Fields = Mapping[str, str]
_TASKS = re.compile(r"(?:[0-9]{1,10}(?:-[0-9]{1,10}(?::[1-9][0-9]{0,9})?)?(?:,|$))+")


def plain_name(name: str) -> str:
    """Grid Engine refuses a name that starts with a digit, or has spaces, slashes and much else."""
    text = re.sub(r"[^A-Za-z0-9_.+-]", "_", name)[:100]
    return text if text[:1].isalpha() else f"job_{text}"


def label(name: str, token: str, part: int | str) -> str:
    return f"{plain_name(name)}.accelctl-{token}-{part}"


def label_pattern(token: str, part: int | str = "*") -> str:
    return f"*.accelctl-{token}-{part}"


def read_label(name: str) -> tuple[str, int | None] | None:
    """The token and the part, which is None for a gate."""
    found = _LABEL.search(name)
    return (found[1], int(found[2]) if found[2] else None) if found else None


class Row(NamedTuple):
    """A job, or some of an array's tasks."""

    job_id: str
    name: str
    #: Letters, such as `hqw`.
    state: str
    host: str | None = None
    tasks: str | None = None

    @property
    def task_ids(self) -> list[int]:
        return ranges.expand(self.tasks or "")

    @property
    def is_waiting(self) -> bool:
        return "q" in self.state or "w" in self.state

    @property
    def has_error(self) -> bool:
        return "E" in self.state

    @property
    def is_held(self) -> bool:
        return "h" in self.state

    @property
    def is_suspended(self) -> bool:
        return not set(self.state).isdisjoint("sST")


def parse_rows(xml: str) -> list[Row]:
    return [
        Row(
            each["JB_job_number"],
            each.get("JB_name", ""),
            each.get("state", ""),
            each.get("queue_name", "").partition("@")[2] or None,
            each["tasks"] if _TASKS.fullmatch(each.get("tasks", "")) else None,
        )
        for each in xml_elements(xml, "job_list")
        if "JB_job_number" in each
    ]


def parse_details(text: str) -> list[Fields]:
    """Releases differ on spaces and underscores in keys, so all get the second. A task's is as `error_reason_3`."""
    jobs: list[dict[str, list[str]]] = []
    key = ""
    for line in text.split("\n"):
        if line.startswith("job_number:"):
            jobs.append({})
        if not jobs or line.startswith("====="):
            continue
        written, _, value = line.partition(":") if line[:1].strip() else (key, "", line)
        key = "_".join(written.split())
        jobs[-1].setdefault(key, []).append(value.strip())
    return [{key: "\n".join(filter(None, lines)) for key, lines in fields.items()} for fields in jobs]


def error_cause(fields: Fields, task_id: int | None = None) -> str:
    causes = {key: value for key, value in fields.items() if key.startswith("error_reason")}
    cause = causes.get(f"error_reason_{task_id}") or next(iter(causes.values()), "no cause was recorded")
    return re.sub(r"^[0-9/]+ [0-9:.]+ \[[0-9:]+\]: (error: )?", "", cause.partition("\n")[0])
