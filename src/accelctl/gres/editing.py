"""Changes some lines of a configuration's files, and no other byte."""

import difflib
import re
from collections.abc import Iterable

from accelctl.backends.slurm.syntax import conf
from accelctl.backends.slurm.syntax.conf import Statement
from accelctl.gres.tree import Tree

_SECRET = re.compile(r"pass\w*\s*=", re.IGNORECASE)


def _lines(text: str | None) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text or "")


def unified(name: str, before: str | None, after: str | None) -> str:
    """None stands for no file. The context stops short of any line with a password."""
    sides = [
        "/dev/null" if text is None else f"{side}/{name.lstrip('/')}" for side, text in (("a", before), ("b", after))
    ]
    for context in (3, 2, 1, 0):
        lines = list(difflib.unified_diff(_lines(before), _lines(after), sides[0], sides[1], n=context))
        if not any(line.startswith(" ") and _SECRET.search(line) for line in lines):
            break
    return "".join(line if line.endswith("\n") else line + "\n\\ No newline at end of file\n" for line in lines)


class Editor:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._replaced: dict[str, dict[int, list[str]]] = {}
        self._inserted: dict[str, dict[int | None, list[str]]] = {}

    def replace(self, old: Statement, new: Iterable[Statement]) -> None:
        """With nothing new, its comments stay. Of several, only the first keeps them."""
        raws = [(conf.without_comments(each) if at else each).raw for at, each in enumerate(new)]
        self._replaced.setdefault(old.file, {})[old.line] = raws or conf.comments(old.raw)

    def insert(self, lines: Iterable[str], before: Statement | None = None) -> None:
        """With no place given, at the end of the main file."""
        file, line = (before.file, before.line) if before else (self._tree.path, None)
        self._inserted.setdefault(file, {}).setdefault(line, []).extend(lines)

    def _text(self, path: str) -> str:
        text = self._tree.texts[path] or ""
        ending = "\r\n" if text.count("\r\n") * 2 > text.count("\n") else "\n"
        replaced, inserted = self._replaced.get(path, {}), self._inserted.get(path, {})
        pieces: list[str] = []
        for statement in conf.parse(text, path):
            pieces += [line + ending for line in inserted.get(statement.line, ())]
            pieces += replaced.get(statement.line, [statement.raw])
        pieces += [line + ending for line in inserted.get(None, ())]
        for at, piece in enumerate(pieces[:-1]):
            # Only what was the file's last line can lack an ending, or end in a backslash.
            closed = piece if piece.endswith("\n") else piece + ending
            pieces[at] = closed + ending * conf.continues(closed)
        return "".join(pieces)

    def texts(self) -> dict[str, str]:
        """Of the files that change."""
        texts = {path: self._text(path) for path in {**self._replaced, **self._inserted}}
        return {path: text for path, text in texts.items() if text != (self._tree.texts[path] or "")}
