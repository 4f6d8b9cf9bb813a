"""Grid Engine's arrays, each of which is one range that starts above 0. A list is a range with its gaps deleted."""

import math
from itertools import pairwise

from accelctl.backends import arrays

_MOST_GAPS = 200


def written(ids: range) -> str:
    return f"{ids[0]}-{ids[-1]}:{ids.step}"


def gaps(ids: range, kept: list[int]) -> list[range]:
    edges = [ids[0] - ids.step, *kept, ids[-1] + ids.step]
    return [gap for a, b in pairwise(edges) if (gap := range(a + ids.step, b, ids.step))]


class Layout(arrays.Layout):
    first_id = 1

    def ids(self, part: int) -> range:
        """Returns the one range that covers the tasks of a part."""
        ids = super().ids(part)
        step = math.gcd(*(b - a for a, b in pairwise(ids))) or 1
        return range(ids[0], ids[-1] + 1, step)

    @property
    def gaps(self) -> list[range]:
        return gaps(self.ids(0), self.tasks) if self.tasks and not self.size else []

    @property
    def starts_held(self) -> bool:
        """Whether it takes several commands to submit."""
        return self.parts > 1 or bool(self.gaps)


def part_size(tasks: str | None, most: int) -> int | None:
    """None if the tasks keep their numbers. `most` is max_aj_tasks, which caps the count, or 0."""
    if tasks is None:
        return None
    whole = Layout(tasks, None)
    fits = whole.tasks[0] > 0 and (not most or len(whole.ids(0)) <= most) and len(whole.gaps) <= _MOST_GAPS
    return None if fits else most or len(whole.tasks)
