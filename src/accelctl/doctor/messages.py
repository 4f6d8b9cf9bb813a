"""Reads a log or an error message, and diagnoses it by the kinds in messages.toml."""

import re
from collections import deque
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

from accelctl.environments import planning
from accelctl.environments.fit import Machine, misfits
from accelctl.environments.tables import builds
from accelctl.environments.wanted import StackRequest
from accelctl.hardware import cuda, toolkits
from accelctl.hardware.cuda import Gpu
from accelctl.hardware.versions import Version, dotted, numbers
from accelctl.model.errors import Error
from accelctl.model.finding import Finding
from accelctl.runner.probe.snapshot import without_secrets
from accelctl.settings.textfile import packaged_table

#: Characters that are read from each end of a log's distinct lines, and again of those that look wrong.
_READ_AT_EACH_END = 50_000
_LONGEST_LINE = 1000
#: Distinct lines that are remembered, so that a repeat is passed over.
_MOST_REMEMBERED = 200_000
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[a-zA-Z]")
_NO_DIGITS = dict.fromkeys(b"0123456789")
_WRONG_WORDS = ("error", "exception", "fatal", "fail", "abort", "segmentation fault", "core dumped", "panic")
_TELLING_WORDS = (*_WRONG_WORDS, "warn", "memory", "kill", "xid", "nvrm", "not ", "no ")
#: A progress bar redraws its line, JSON writes a break as two characters, and a paste may lose its breaks.
_LOST_BREAKS = re.compile(r"\r|\\n(?!vidia)| (?=20\d\d-\d\d-\d\d [\d:.]{8,18} [IWEF] |Traceback \(most recent)")
#: What torchrun, srun --label, Ray, a quoted mail and a box put before each line.
_MARGIN = re.compile(r"(?:(?:\[(?:rank|default)\d+\]:|\d{1,4}:(?= )|\(\w+ pid=[^)]{1,40}\)|[>│|]) ?)*")
#: In a traceback of Python's own, of IPython's or of Rich's.
_FRAME = re.compile(r' *(?:File "[^"]+", line \d|(?:File )?\S+\.py(?::\d+,?)? in \S|Cell In ?\[)')
_NUMBERED = re.compile(r" *(?:❱|-+>)? *(?:\d+(?: |$)|\(\.\.\.\))")
_EXCEPTION = re.compile(r" *[\w.]*(?:Error|Exception): ")
_LONGEST_EVIDENCE = 300
_FRAMEWORK_WORDS = {"jax": r"\bjax|pallas", "tensorflow": r"tensorflow|\btf[.-]|dso_loader", "torch": r"torch|c10|aten"}


class Line(NamedTuple):
    number: int
    text: str

    @property
    def looks_wrong(self) -> bool:
        return _has_any(_WRONG_WORDS, self.text)

    @property
    def bare(self) -> str:
        """In lower case, and without margins, so that a message that was wrapped can be read on."""
        text = _without_margin(self.text).strip()
        return re.sub(r"&(?:#39|#x27|apos|quot);", "'", text).lower()


def _has_any(words: tuple[str, ...], text: str) -> bool:
    return any(map(text.lower().__contains__, words))


def _without_margin(text: str) -> str:
    return _MARGIN.sub("", text, count=1).rstrip(" │")


def _depth(text: str) -> int:
    return len(text) - len(text.lstrip())


def _said(log: str) -> Iterator[tuple[int, str]]:
    """Leaves out the source that a traceback quotes, which may hold errors that were never raised."""
    half, frame_depth = _LONGEST_LINE // 2, None
    for number, written in enumerate(re.finditer(r"(?m)^.*", _ESCAPES.sub("", log)), 1):
        for part in _LOST_BREAKS.split(written[0]):
            text = part if len(part) <= _LONGEST_LINE else f"{part[:half]} {part[-half:]}"
            if frame_depth is not None or ".py" in text or "Cell In" in text:
                inner = _without_margin(text)
                if _FRAME.match(inner):
                    frame_depth = _depth(inner)
                elif frame_depth is not None:
                    is_indented = _depth(inner) > frame_depth and not _EXCEPTION.match(inner)
                    if not inner or is_indented or _NUMBERED.match(inner):
                        continue
                    frame_depth = None
            yield number, " ".join(text.split())


class _Ends:
    """The first and the last of the lines that it is given, by their places among all."""

    def __init__(self) -> None:
        self.first: list[tuple[int, Line]] = []
        self.last: deque[tuple[int, Line]] = deque()
        self._room_at_start = self._room_at_end = _READ_AT_EACH_END

    def add(self, place: int, line: Line) -> None:
        self._room_at_start -= len(line.text)
        if self._room_at_start >= 0:
            self.first.append((place, line))
            return
        self.last.append((place, line))
        self._room_at_end -= len(line.text)
        while self._room_at_end < 0:
            self._room_at_end += len(self.last.popleft()[1].text)


def distinct_lines(log: str) -> list[Line]:
    """A training log repeats a few lines with other figures in them. In an error, the figures matter."""
    seen: set[str] = set()
    every, telling = _Ends(), _Ends()
    for place, (number, text) in enumerate(_said(log)):
        is_telling = _has_any(_TELLING_WORDS, text)
        key = text if is_telling else text.translate(_NO_DIGITS)
        if text and key not in seen:
            if len(seen) == _MOST_REMEMBERED:
                seen.clear()
            seen.add(key)
            for ends in (every, telling) if is_telling else (every,):
                ends.add(place, Line(number, text))
    return [line for _, line in sorted({*every.first, *every.last, *telling.first, *telling.last})]


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    # Unbounded, a run of these would take time that grows with a power of the line's length.
    bounded = pattern.replace(r"\S*", r"\S{0,100}").replace(r"\S+", r"\S{1,100}")
    return re.compile(re.sub(r" (?![^\[]*\])", r"\\s", bounded), re.MULTILINE)


class _Text:
    """Lines in lower case as one string, so that a pattern can match across a line that was wrapped."""

    def __init__(self, lines: list[Line]) -> None:
        self._lines = lines
        self.whole = "\n".join(line.bare for line in lines)

    def matches(self, patterns: list[str]) -> list[Line]:
        starts = {found.start() for pattern in patterns for found in _compiled(pattern).finditer(self.whole)}
        at, previous, found = 0, 0, {}
        for start in sorted(starts):
            at, previous = at + self.whole.count("\n", previous, start), start
            found[at] = self._lines[at]
        return list(found.values())

    def of_kind(self, kind: Mapping[str, Any]) -> list[Line]:
        lines = self.matches(kind["patterns"])
        if not lines or ("unless" in kind and self.matches([kind["unless"]])):
            return []
        return lines if "given" not in kind or self.matches([kind["given"]]) else []


def _quoted(lines: list[Line]) -> tuple[str, ...]:
    texts = without_secrets([line.text for line in lines[:3]])
    return tuple(text if len(text) <= _LONGEST_EVIDENCE else text[:_LONGEST_EVIDENCE] + "..." for text in texts)


def _quoting(finding: Finding, lines: list[Line], file: str | None) -> Finding:
    return finding._replace(file=file, line=lines[0].number if file and lines else None, evidence=_quoted(lines))


def _framework(text: str) -> str | None:
    counts = {name: len(re.findall(words, text)) for name, words in _FRAMEWORK_WORDS.items()}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def _newest_build(framework: str, machine: Machine, what: str) -> str:
    try:
        plan = planning.plan(StackRequest(framework), machine)
    except Error:
        return ""
    return f" For {what}, that is {plan.requirements[0]} with CUDA {plan.cuda}."


def _with_found_driver(finding: Finding, text: str, framework: str | None) -> Finding:
    found = re.search(r"found\sversion\s([0-9]{4,5})\b", text)
    major, minor = (int(found[1]) // 1000, int(found[1]) % 1000 // 10) if found else (0, 0)
    following, name = cuda.driver_floor((major + 1, 0)), framework or "torch"
    if not following:
        return finding
    message = f"{finding.message} The driver is of CUDA {major}.{minor}, and CUDA {major + 1} needs {following}."
    # The log does not name the card, so the build is for a common one of that driver's time.
    machine = Machine((Gpu("card", (7, 5)),), cuda.paired_driver((major, minor)))
    older = _newest_build(name, machine, "that driver") if machine.driver else ""
    upgrade = f"to driver {following} or later: `accelctl stack install --driver`."
    fix = f"Install a build for CUDA {major}: `accelctl stack install {name}`.{older}\nOr move {upgrade}"
    fix = fix if older or not machine.driver else f"Move {upgrade}"
    return finding._replace(message=message, fix=fix)


def _stated_capability(text: str) -> Version:
    found = re.search(
        r"(?:with|of)\s(?:cuda|compute)\scapability\s(?:\(cc\)\s)?(sm_[0-9]{2,3}|[0-9]{1,2}\.[0-9])", text
    )
    return cuda.capability_by_name(found[1]) if found else ()


def _with_stated_card(finding: Finding, text: str, framework: str | None) -> Finding:
    capability = _stated_capability(text)
    known = toolkits.generation(capability)
    if not known or not framework:
        return finding
    machine = Machine((Gpu("card", capability),))
    message = (
        f"The installed build has no kernels for this {known.name} card (compute capability {dotted(capability)})."
    )
    fix = f"`accelctl stack install {framework}` picks a build that has them."
    fix += _newest_build(framework, machine, "this card")
    fitting = [each for each in builds(framework) if each.cuda and not misfits(each, machine)]
    if fitting and not known.last_cuda:
        oldest = f"{framework} {dotted(numbers(fitting[-1].version)[:2])} or later"
        fix += f" It takes {oldest}, built for CUDA {dotted(min(each.cuda for each in fitting))} or later."
    return finding._replace(message=message, fix=fix)


def _with_tpu_holder(finding: Finding, text: str, framework: str | None) -> Finding:
    if holder := re.search(r"in\suse\sby\sprocess\swith\spid\s([0-9]+)", text):
        fix = f"Wait for it, or end it if it is yours: kill {holder[1]}. Leave the lock file alone while it lives."
        return finding._replace(message=f"The TPU is in use by process {holder[1]}, and serves one at a time.", fix=fix)
    if re.search(r"resource\sbusy|iommu\sgroup", text):
        fix = "Find it with `sudo lsof /dev/accel* /dev/vfio/*`, then wait for it or end it."
        return finding._replace(message="Another process has the TPU open, and it serves one at a time.", fix=fix)
    return finding


_DETAILS = {
    "driver-too-old": _with_found_driver,
    "wheel-lacks-gpu-architecture": _with_stated_card,
    "tpu-busy": _with_tpu_holder,
}


def _finding(kind: Mapping[str, Any], lines: list[Line], text: str, framework: str | None, file: str | None) -> Finding:
    major = re.search(r"libcudnn\w*\.so\.([0-9]+)", text)
    cudnn = f": pip install 'nvidia-cudnn-cu12=={major[1]}.*' gives cuDNN {major[1]}" if major else ""
    fix = kind["fix"].replace("{framework}", framework or "FRAMEWORK").replace("{cudnn}", cudnn)
    finding = _quoting(Finding(kind["code"], kind.get("severity", "error"), kind["message"], fix), lines, file)
    return _DETAILS[kind["code"]](finding, text, framework) if kind["code"] in _DETAILS else finding


def _causes(text: _Text, framework: str | None, file: str | None) -> list[Finding]:
    matched = [(kind, lines) for kind in table()["kinds"] if (lines := text.of_kind(kind))]
    explained = {code for kind, _ in matched for code in kind.get("explains", ())}
    matched = [(kind, lines) for kind, lines in matched if kind["code"] not in explained]
    causes = [(kind, lines) for kind, lines in matched if not kind.get("symptom")]
    if all("severity" in kind for kind, _ in causes):
        causes = matched[:1] + [each for each in causes if each != matched[0]]
    return [_finding(kind, lines, text.whole, framework, file) for kind, lines in causes]


def table() -> Mapping[str, Any]:
    return packaged_table(__file__, "messages.toml")


def recognise(log: str) -> list[Finding]:
    """Only the faults that it knows."""
    return [finding for finding in diagnose_log(log) if finding.code not in ("harmless", "unrecognised")]


def diagnose_log(log: str, file: str | None = None, framework: str | None = None) -> list[Finding]:
    """The root cause first. `framework` is for the fixes; left out, the log's own words choose it."""
    lines = distinct_lines(log)
    everything = _Text(lines)
    notes, harmless = [], set()
    for kind in table()["harmless"]:
        if found := everything.of_kind(kind):
            notes.append(_quoting(Finding("harmless", "info", f"This is harmless. {kind['reason']}"), found, file))
            harmless.update(found)
    rest = [line for line in lines if line not in harmless]
    causes = _causes(_Text(rest), framework or _framework(everything.whole), file)
    suspect = [line for line in rest if line.looks_wrong][-1:]
    if causes or (notes and not suspect):
        return causes + notes
    message = "This message is unrecognised: it is of no kind that the doctor knows, so no cause is offered."
    unknown = Finding("unrecognised", "warning", message, "`accelctl doctor`, without --log, inspects the machine.")
    return [_quoting(unknown, suspect or rest[-1:], file), *notes]


def advice(code: str) -> tuple[str, str]:
    """A kind's message and fix, for a rule that finds the same fault on a machine."""
    kind = next(each for each in table()["kinds"] if each["code"] == code)
    return kind["message"], kind["fix"]
