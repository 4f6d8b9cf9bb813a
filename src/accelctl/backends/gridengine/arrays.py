"""Maps a job's tasks to Grid Engine arrays, each of which is one range that starts above 0.

Where they can be, its task ids are the task numbers, and a list is a range with its gaps deleted. Otherwise the tasks
are cut into parts of `size`, and each part is an array numbered from 1.
"""

import math
from itertools import pairwise
from typing import NamedTuple

from accelctl.model.plan import Handle
from accelctl.runner.store import ranges

_MOST_GAPS = 200


def written(ids: range) -> str:
    return f"{ids[0]}-{ids[-1]}:{ids.step}"


def _covering(tasks: list[int]) -> range:
    return range(tasks[0], tasks[-1] + 1, math.gcd(*(b - a for a, b in pairwise(tasks))) or 1)


def gaps(ids: range, kept: list[int]) -> list[range]:
    edges = [ids[0] - ids.step, *kept, ids[-1] + ids.step]
    return [gap for a, b in pairwise(edges) if (gap := range(a + ids.step, b, ids.step))]


class Layout(NamedTuple):
    #: Empty for a job that is not an array.
    tasks: list[int]
    size: int | None

    @property
    def parts(self) -> int:
        return -(-len(self.tasks) // self.size) if self.size else 1

    @property
    def gaps(self) -> list[range]:
        return gaps(self.ids(0), self.tasks) if self.tasks and not self.size else []

    @property
    def starts_held(self) -> bool:
        """Whether it takes several commands to submit."""
        return self.parts > 1 or bool(self.gaps)

    def offset(self, part: int) -> int | None:
        return part * self.size if self.size else None

    def ids(self, part: int) -> range:
        return range(1, min(self.size, len(self.tasks) - part * self.size) + 1) if self.size else _covering(self.tasks)

    def tasks_at(self, part: int, ids: list[int]) -> tuple[int, ...]:
        return tuple(self.tasks[part * self.size + each - 1] for each in ids) if self.size else tuple(ids)

    def locate(self, task: int) -> tuple[int, int]:
        """The task's part, and its id there."""
        if not self.size:
            return 0, task
        part, position = divmod(self.tasks.index(task), self.size)
        return part, position + 1


def layout(tasks: str | None, size: int | None) -> Layout:
    return Layout([] if tasks is None else ranges.expand(tasks), size)


def layout_of(handle: Handle) -> Layout:
    return layout(handle.tasks, handle.place["part_size"])


def part_size(tasks: str | None, most: int) -> int | None:
    """None if the tasks keep their numbers. `most` is max_aj_tasks, which caps the count, or 0."""
    if tasks is None:
        return None
    whole = layout(tasks, None)
    fits = whole.tasks[0] > 0 and (not most or len(whole.ids(0)) <= most) and len(whole.gaps) <= _MOST_GAPS
    return None if fits else most or len(whole.tasks)
