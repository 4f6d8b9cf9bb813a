"""Lists of task numbers as text: `1-5,8,10-20:2`."""

from typing import Iterable, List, Optional

#: The number of the only task of a job that is not an array.
SOLE_TASK = 0


def parse(text: str) -> List[range]:
    spans = []
    for part in filter(None, text.split(",")):
        bounds, _, step = part.partition(":")
        first, _, last = bounds.partition("-")
        spans.append(range(int(first), int(last or first) + 1, int(step or 1)))
    return spans


def expand(text: Optional[str]) -> List[int]:
    """The tasks in rising order. None stands for a job that is not an array."""
    if text is None:
        return [SOLE_TASK]
    return sorted({task for span in parse(text) for task in span})


def fold(tasks: Iterable[int]) -> str:
    numbers = sorted(set(tasks))
    parts = []
    start = 0
    while start < len(numbers):
        end = start
        step = numbers[start + 1] - numbers[start] if start + 1 < len(numbers) else 1
        while end + 1 < len(numbers) and numbers[end + 1] - numbers[end] == step:
            end += 1
        if end == start or (step > 1 and end - start < 3):
            end = start
            parts.append(str(numbers[start]))
        else:
            parts.append("{}-{}{}".format(numbers[start], numbers[end], f":{step}" if step > 1 else ""))
        start = end + 1
    return ",".join(parts)
