"""Follows any number of jobs, with one query a backend in each round."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from accelctl.backends.base import Backend
from accelctl.jobs import handover
from accelctl.jobs.client import Client
from accelctl.jobs.store import Record, Unreadable, number_of
from accelctl.jobs.summary import can_succeed
from accelctl.jobs.tracked import Tracked
from accelctl.model.errors import Error
from accelctl.model.job import Reference
from accelctl.model.status import Observation, Sighting, Status
from accelctl.runner import logs, parents, ranges, rundir

_BACK_OFF = 1.5
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.01, 0.5
#: Looking at the run directories may delay the news of an end by this share of the time waited.
_LATENESS = 0.03
#: This many ended tasks make a trend.
_TREND = 20


class Watcher:
    """With `by_task`, the tasks of jobs that have already ended are read too."""

    def __init__(self, client: Client, records: Iterable[Record], by_task: bool = False) -> None:
        self._client = client
        self._jobs = {record.id: Tracked(record) for record in records}
        self._unread = set(self._jobs) if by_task else set()
        #: For each backend: when it may next be asked, and the pause after that.
        self._queries: dict[Backend, tuple[float, float]] = {}
        self._add_parents()

    def _add_parents(self) -> None:
        """A scheduler does not say that it dropped a job because of its parent, so the parents are followed too."""
        children = list(self._jobs.values())
        while children:
            record = children.pop().record
            for on, needs_success in () if record.final else record.after:
                if needs_success and on.task is not None:
                    self._unread.add(on.job)
                with suppress(Unreadable):
                    if needs_success and on.job not in self._jobs and (parent := self._client.store.find(on.job)):
                        children.append(self._jobs.setdefault(on.job, Tracked(parent)))

    def __getitem__(self, job_id: str) -> Tracked:
        return self._jobs[job_id]

    def status(self, reference: Reference) -> Status:
        return self._jobs[reference.job].status(reference.task)

    def look(self, ask: bool = True) -> "Watcher":
        """One round. Without `ask`, a backend is queried only when its turn has come."""
        groups: dict[Backend, list[Tracked]] = {}
        for job_id in sorted(self._jobs, key=number_of):
            job = self._jobs[job_id]
            if not job.record.final or job_id in self._unread:
                try:
                    groups.setdefault(self._client.backend_of(job.record.handle), []).append(job)
                except Error as error:  # such as a backend that only a newer version has
                    job.trouble = str(error)
        self._unread.clear()

        def look_at(ssh: tuple[str, ...]) -> None:
            for backend, jobs in groups.items():
                if backend.host.ssh == ssh:
                    self._look_at(backend, jobs, ask)

        hosts = list(dict.fromkeys(backend.host.ssh for backend in groups))
        if len(hosts) > 1:
            from accelctl.transport.fanout import fan_out

            list(fan_out(look_at, hosts))  # so that hosts which are down cost one time-out between them
        elif hosts:
            look_at(hosts[0])
        return self

    def _look_at(self, backend: Backend, jobs: list[Tracked], ask: bool) -> None:
        self._survey(backend, jobs)
        live = [job for job in jobs if not job.record.final and not job.trouble]
        unfinished = [job for job in live if job.open_tasks() or job.record.submitter]
        if unfinished and self._takes_turn(backend, ask):
            self._query(backend, unfinished)
        self._settle(backend, [job for job in live if not (job.trouble or job.record.submitter or job.open_tasks())])

    def follow(self, timeout: float | None = None) -> Iterator[None]:
        """Yields after each round, until the time is up."""
        begun, ended = time.monotonic(), 0
        total = sum(len(job.tasks) for job in self._jobs.values())
        while True:
            before = time.monotonic()
            self.look(ask=False)
            yield
            now = time.monotonic()
            if timeout is not None and now - begun >= timeout:
                return
            pause = min(max((now - begun) * _LATENESS, _SHORTEST_PAUSE), _LONGEST_PAUSE)
            # A round over many tasks takes real work, which must not compete with the tasks.
            pause = max(pause, min((now - before) * 8, _LONGEST_PAUSE * 4))
            ended_before, ended = ended, sum(len(job.ended_tasks()) for job in self._jobs.values())
            if ended > max(ended_before, _TREND):
                # Wake shortly before the trend says that the last task will end.
                pause = min(pause, max((now - begun) * (total - ended) / ended * 0.8, _SHORTEST_PAUSE))
            time.sleep(pause if timeout is None else min(pause, begun + timeout - now))

    def _takes_turn(self, backend: Backend, at_once: bool) -> bool:
        first, longest = backend.query_pauses
        now = time.monotonic()
        due, pause = self._queries.setdefault(backend, (now + first, first))
        if at_once or now >= due:
            self._queries[backend] = (now + pause, min(pause * _BACK_OFF, longest))
        return at_once or now >= due

    def _survey(self, backend: Backend, jobs: list[Tracked]) -> None:
        known = {job.record.handle.run_dir: ranges.fold(job.ended_tasks()) for job in jobs}
        try:
            surveys = backend.host.call(rundir.survey, known)
        except Error as error:
            surveys = {run_dir: {"error": str(error)} for run_dir in known}
        for job in jobs:
            job.take_survey(surveys[job.record.handle.run_dir])

    def _query(self, backend: Backend, jobs: list[Tracked]) -> None:
        # The order matters: only a job that was handed over before the query can be missing from the answer.
        arriving = {job.record.id for job in jobs if handover.is_under_way(job.record)}
        for job in jobs:
            if job.record.submitter:
                with suppress(Unreadable):
                    job.record = self._client.store.find(job.record.id) or job.record
        try:
            answers = backend.observe([job.record.handle for job in jobs])
        except Error as error:
            for job in jobs:
                job.observation = Observation((Sighting(None, "unknown", str(error)),))
            return
        for job in jobs:
            job.observation = answers.get(job.record.handle.token, Observation())
        self._survey(backend, jobs)
        for job in jobs:
            if job.record.id not in arriving and not job.trouble:
                try:
                    if not job.record.submitter or self._finish_handover(backend, job):
                        self._conclude(backend, job)
                except Error as error:
                    job.trouble = str(error)

    def _finish_handover(self, backend: Backend, job: Tracked) -> bool:
        """For a job whose submitter died. False while it may still arrive."""
        record, seen = job.record, job.observation
        if any(each.state == "unknown" for each in seen.sightings):
            return False
        if not job.claimed and not (seen.sightings and seen.whole):
            if time.time() - record.submitted < backend.arrival_time and not job.stop:
                return False
            if backend.host.call(rundir.fence, record.handle.run_dir, handover.NEVER_SUBMITTED, True):
                backend.cancel([(record.handle, None)])
            self._survey(backend, [job])
        job.record = self._client.store.save(handover.accepted(record, seen.native_ids))
        return True

    def _conclude(self, backend: Backend, job: Tracked) -> None:
        run_dir = job.record.handle.run_dir
        abandoned = job.abandoned_tasks()
        if abandoned and not job.has_run_dir:
            job.claimed = {}
            job.stop = {"state": "failed", "reason": f"its run directory {run_dir} is gone, and its result with it"}
        elif abandoned:
            for sighting, tasks in abandoned.items():
                for started in (True, False):
                    if some := [task for task in tasks if (task in job.claimed) == started]:
                        backend.host.call(rundir.conclude, run_dir, some, *self._cause(backend, job, sighting, started))
            self._survey(backend, [job])

    def _cause(self, backend: Backend, job: Tracked, sighting: Sighting | None, started: bool) -> tuple[str, ...]:
        """The state and the reason, and a code for the cause if there is one."""
        if job.stop:
            return job.stop["state"], job.stop["reason"]
        if started and job.record.interactive and (sighting is None or sighting.reason == rundir.NO_RESULT):
            return "cancelled", "its terminal was closed"
        if started and sighting is None and any("interrupted" in each for each in job.claimed.values()):
            return "failed", "it left the queue before it could start again"
        if started:
            return (sighting.state, sighting.reason or "") if sighting else ("failed", rundir.RUNNER_LOST)
        for on, needs_success in job.record.after:
            if needs_success and on.job in self._jobs and not can_succeed(self.status(on)):
                return "cancelled", parents.failure_reason(str(on))
        if sighting and sighting.state != "failed":
            return sighting.state, sighting.reason or ""
        run_dir = job.record.handle.run_dir
        reason = sighting.reason or "" if sighting else "it left the queue without starting"
        words = backend.host.call(logs.scheduler_words, run_dir)
        if words is None and reason == rundir.NO_RESULT:
            reason = f"it never started, most likely because the nodes cannot write to {job.record.handle.root}"
            return "failed", reason, rundir.ROOT_UNUSABLE
        if words is None and sighting is None and job.record.handle.native_ids:
            return "failed", reason, rundir.LEFT_QUEUE
        return "failed", f"{reason}: {words}" if words else reason

    def _settle(self, backend: Backend, jobs: list[Tracked]) -> None:
        for job in jobs:
            job.record = job.record._replace(final=job.status())
        forgotten = [backend.host.later(rundir.forget_environment, job.record.handle.run_dir) for job in jobs]
        for job, forget in zip(jobs, forgotten, strict=True):
            # The answer is right even if it cannot be kept, as on a full disk.
            with suppress(Error):
                forget()
                stored = self._client.store.find(job.record.id)
                if stored and not stored.final:
                    self._client.store.save(job.record)


def watch(client: Client, references: Iterable[Reference], by_task: bool = False) -> Watcher:
    wanted = list(references)
    by_task = by_task or any(reference.task is not None for reference in wanted)
    return Watcher(client, map(client.record_of, wanted), by_task)


def wait(watcher: Watcher, references: list[Reference], timeout: float | None = None) -> list[Status]:
    """Their statuses once all have ended, or when the time is up."""
    left = list(references)
    for _ in watcher.follow(timeout):
        left = [reference for reference in left if not watcher.status(reference).finished]
        if not left:
            break
    if left:
        watcher.look()
    return [watcher.status(reference) for reference in references]
