"""Maps a job's tasks to Slurm arrays.

Where they fit, Slurm's indexes are the task numbers. Otherwise the tasks are cut into parts of `size`, and each
part is an array numbered from 0.
"""

from typing import NamedTuple

from accelctl.backends.slurm.syntax.site import SlurmConfig
from accelctl.model.plan import Handle
from accelctl.runner.store import ranges


class Layout(NamedTuple):
    #: Empty for a job that is not an array.
    tasks: list[int]
    size: int | None

    @property
    def parts(self) -> int:
        return -(-len(self.tasks) // self.size) if self.size else 1

    def offset(self, part: int) -> int | None:
        return part * self.size if self.size else None

    def indexes(self, part: int) -> str:
        if not self.size:
            return ranges.fold(self.tasks)
        return ranges.fold(range(min(self.size, len(self.tasks) - part * self.size)))

    def tasks_at(self, part: int, indexes: str) -> tuple[int, ...]:
        numbers = ranges.expand(indexes)
        return tuple(self.tasks[part * self.size + index] for index in numbers) if self.size else tuple(numbers)

    def locate(self, task: int) -> tuple[int, int]:
        """The task's part and index."""
        return divmod(self.tasks.index(task), self.size) if self.size else (0, task)


def layout(tasks: str | None, size: int | None) -> Layout:
    return Layout([] if tasks is None else ranges.expand(tasks), size)


def layout_of(handle: Handle) -> Layout:
    return layout(handle.tasks, handle.place["part_size"])


def part_size(tasks: str | None, config: SlurmConfig) -> int | None:
    """None if the job needs no cutting. MaxArraySize caps the index, not the count."""
    if tasks is None:
        return None
    numbers = ranges.expand(tasks)
    most = min(config.max_array_size, config.max_array_tasks or config.max_array_size)
    return None if numbers[-1] < config.max_array_size and len(numbers) <= most else most
