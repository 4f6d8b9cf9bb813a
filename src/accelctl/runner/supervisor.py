"""Runs a job's tasks, one at a time, and records how each ended."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from typing import Callable, List, Optional, Sequence, Set, Tuple

from . import allocation, attempts, exits, files, launch, processes, rundir, signals, system
from .capture import Capture
from .files import Json
from .queue import spool
from .usage import Sampler

_POLL = 0.2
_QUIET_START = 0.01
#: Lets the tail of a pipeline, such as `> >(tee log)`, finish by itself.
_LINGER = 0.5
#: A scheduler that ends a shell's allocation kills its processes one by one, and may reach us after the shell.
_KILL_SWEEP = 2.0
_RECORDED = ("gpus", "hosts", "allocation", "cpus", "memory_mb")


def _verdict(state: str, reason: str) -> Json:
    return {"state": state, "reason": reason}


class Supervisor:
    """Takes over this process: its environment, signals and children.

    `grant` says what the tasks hold (`gpus`, `cpus`, `memory_mb`) and, under a scheduler, its `native_id` for the job
    and for this `allocation`. `locks` pass to the command, so that its GPUs stay taken for as long as it lives.
    `ask_scheduler` is told whether the command failed, and gives a verdict if the scheduler has ended the job.
    Without it, the stop file is polled.
    """

    def __init__(
        self,
        run_dir: str,
        grant: Json,
        locks: Sequence[int] = (),
        ask_scheduler: Optional[Callable[[bool], Optional[Json]]] = None,
    ) -> None:
        self._run_dir = run_dir
        self._grant = grant
        self._locks = locks
        self._ask_scheduler = ask_scheduler
        self._spec = rundir.read_spec(run_dir)
        self._interactive = bool(self._spec["interactive"])
        self._host = grant.get("host") or os.uname().nodename
        self._inbox = signals.Inbox((signal.SIGCHLD, *signals.STOPPING, *signals.FORWARDED))
        self._adopts_orphans = processes.adopt_orphans()
        is_callers = self._spec.get("reads_stdin") and grant.get("interactive")
        self._stdin = 0 if is_callers else os.open(os.devnull, os.O_RDONLY)
        self._capture: Optional[Capture] = None
        self._child = 0
        self._sessions: Set[int] = set()
        self._wait_status: Optional[int] = None
        self._attempt = 1
        self._memory_kills = system.memory_kills()
        #: True once this process should take no further task.
        self.spent = False
        launch.enter_environment(run_dir, self._spec, grant.get("gpus"))

    def run(self, task: int, refusal: Optional[str] = None) -> Optional[Json]:
        """How the attempt ended, or None if the task already had an owner. With a `refusal` it fails unstarted."""
        record = rundir.claim(self._run_dir, task)
        if record is None:
            return None
        retries = self._spec["retries"]
        try:
            self._attempt = rundir.count_attempts(self._run_dir, task) + 1 if retries else self._grant.get("attempt", 1)
            result = _verdict("failed", refusal) if refusal else rundir.read_stop(self._run_dir, task)
            if result is None:
                result = self._start(task, record)
            else:
                self.spent = True
            if retries and not attempts.is_owner(self._run_dir, task, record):
                return result
            if attempts.may_retry(self._spec, self._attempt, result):
                attempts.reopen(self._run_dir, task, self._attempt, result)
                self.spent = True
                return result
            result["ended"] = time.time()
            self._note(record, result)
            return result
        finally:
            os.close(record)

    def _note(self, record: int, event: Json) -> None:
        rundir.append(record, event)
        if self._spec["tasks"] is None:
            os.fsync(record)

    def _filled(self, pattern: str, task: int) -> str:
        return launch.filled(pattern, self._spec, task, self._grant.get("native_id"))

    def _start(self, task: int, record: int) -> Json:
        workdir = self._spec["workdir"]
        try:
            os.chdir(workdir)
        except OSError as error:
            return _verdict("failed", f"cannot enter {workdir} on {self._host}: {error.strerror}")
        started = time.time()
        start: Json = {key: value for key, value in self._grant.items() if key in _RECORDED}
        start.update(started=started, attempt=self._attempt, host=self._host, by=self._grant.get("id"))
        try:
            self._note(record, start)
        except OSError:  # the task can wait until the disk has room
            rundir.unclaim(self._run_dir, task)
            raise
        try:
            if not self._interactive:
                elsewhere = [self._filled(pattern, task) for pattern in self._spec["log_paths"] or ()]
                self._capture = Capture(self._run_dir, task, elsewhere)
            result = self._execute(task, record)
        except OSError as error:
            result = _verdict("failed", "its runner failed: " + files.describe_os_error(error))
            self.spent = True
            processes.end(self._tree, 0)
        capture, self._capture = self._capture, None
        if capture is not None:
            sizes = capture.close()
            result["log_sizes"] = sizes if self._attempt == 1 else None
            if capture.loss:
                loss = f"some of its output was lost ({capture.loss})"
                result["reason"] = "; ".join(filter(None, (result.get("reason"), loss)))
        return dict(result, started=started)

    def _command(self, task: int) -> List[str]:
        """Also sets the variables that differ from task to task."""
        variables = {name: self._filled(pattern, task) for name, pattern in self._spec["patterned_env"]}
        variables.update(ACCELCTL_TASK_ID=str(task), ACCELCTL_ATTEMPT=str(self._attempt))
        variables[allocation.VARIABLE] = allocation.describe(self._run_dir, task, self._grant)
        if "spread" in self._grant:
            from . import node

            variables.update(node.rendezvous(self._run_dir, self._spec, self._grant["master"]))
        for name, value in variables.items():
            os.putenv(name, value)
        note = rundir.task_file(self._run_dir, task, "step")
        spread: Optional[List[str]] = self._grant.get("spread")
        return spread or launch.prepared(self._run_dir, self._spec, launch.own_command(self._spec, task), note)

    def _execute(self, task: int, record: int) -> Json:
        command = self._command(task)
        stdin, stdout, stderr = [self._stdin, *self._capture.writers] if self._capture else (None, None, None)
        try:
            # A shell stays in the terminal's session, or it would have no job control.
            child = subprocess.Popen(
                command,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                pass_fds=self._locks,
                start_new_session=not self._interactive,
            )
        except OSError as error:
            code, reason = exits.explain_spawn_error(command[0], error)
            self._tell(reason)
            return dict(_verdict("failed", reason), exit_code=code)
        child.returncode = 0  # we reap it ourselves, along with the orphans that we adopt
        self._child, self._wait_status = child.pid, None
        if not self._interactive:
            self._sessions = {child.pid}
            rundir.append(record, {"session": child.pid})
        samples = self._spec["gpu_count"] and "spread" not in self._grant
        sampler = Sampler(rundir.usage_file(self._run_dir, task), self._grant.get("gpus")) if samples else None
        alarm = signals.Alarm(self._spec["warning"])
        verdict, has_children = self._watch(task, record, alarm)
        if verdict is None and has_children and self._capture and self._spec.get("leaves_children"):
            self._capture.hand_over()
            self.spent = True  # or the next task's end would be theirs too
        elif verdict is not None or has_children:
            self._end_tree(task, verdict)
        if sampler is not None:
            sampler.finish()
        return self._result(task, verdict, alarm.is_due())

    def _tell(self, message: str) -> None:
        line = os.fsencode(f"accelctl: {message}\n")
        if self._capture:
            self._capture.write("err", line)
        else:
            with suppress(OSError):
                os.write(2, line)

    def _reap(self) -> bool:
        """Collects dead children and the output of living ones. Says whether any process of the task may be left."""
        try:
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if pid == 0:
                    if self._capture:
                        self._capture.pump()
                    return True
                if pid == self._child:
                    self._wait_status = status
        except ChildProcessError:
            return not self._adopts_orphans

    def _watch(self, task: int, record: int, alarm: signals.Alarm) -> Tuple[Optional[Json], bool]:
        """Waits for the command and the jobs that it submitted here, or for a verdict that cuts them short."""
        limit = self._spec["time_limit"]
        begun = time.monotonic()
        durable, last_beat = False, 0.0
        nested = allocation.queue_of(self._run_dir, task)
        while True:
            pause = _POLL if limit is None else min(_POLL, begun + limit - time.monotonic())
            # Most short tasks end before a pipe could fill, so at first only their end is waited for.
            is_young = time.monotonic() - begun < _QUIET_START
            pipes = self._capture.readers if self._capture and not is_young else ()
            verdict = self._handle(self._inbox.wait(min(pause, _QUIET_START) if is_young else pause, pipes))
            has_children = self._reap()
            if verdict is None and self._wait_status is not None:
                # What ended the command may have struck us too, since we last looked.
                verdict = self._handle(self._inbox.wait(0))
            if verdict is None and self._wait_status is not None and not (has_children and _tend(nested)):
                return None, has_children
            elapsed = time.monotonic() - begun
            if verdict is None and limit is not None and elapsed >= limit:
                verdict = _verdict("timeout", "it reached its time limit")
            if verdict is None and self._ask_scheduler is None:
                verdict = rundir.read_stop(self._run_dir, task)
            if verdict is None and self._spec["retries"] and elapsed - last_beat >= attempts.HEARTBEAT:
                verdict, last_beat = attempts.beat(self._run_dir, task, record), elapsed
            if verdict is not None:
                return verdict, has_children
            if self._wait_status is None and "spread" not in self._grant:
                alarm.ring_if_due(self._child)
            if not durable and elapsed >= _POLL:
                # Short array tasks are spared the cost; a longer one must not start again after a power cut.
                os.fsync(record)
                durable = True

    def _handle(self, numbers: List[int]) -> Optional[Json]:
        for number in numbers:
            if number in signals.FORWARDED and self._wait_status is None:
                processes.signal_group(self._child, number)
            typed_at_shell = self._interactive and number in (signal.SIGINT, signal.SIGQUIT)
            if number in signals.STOPPING and not typed_at_shell:
                self.spent = True
                if self._interactive and number == signal.SIGHUP:
                    return _verdict("cancelled", "its terminal was closed")
                # With no scheduler, it is most likely that the machine is shutting down.
                stopped = _verdict("failed", "its runner was stopped by " + signals.name_of(number))
                return dict(stopped, guess=True, lost=self._ask_scheduler is None)
        return None

    def _tree(self) -> Set[int]:
        self._reap()
        found = processes.own_tree(self._sessions)
        if not self._adopts_orphans:
            # One that has left our session is out of sight once its parent has gone.
            self._sessions |= processes.sessions_of(found)
        return found

    def _end_tree(self, task: int, verdict: Optional[Json]) -> None:
        spool.close(allocation.queue_of(self._run_dir, task))
        if verdict is None:
            left = processes.wait_until_gone(self._tree, _LINGER)
            if not left:
                return
            self._tell(f"ending {len(left)} process(es) that the job left behind")
        processes.end(self._tree, self._spec["grace"], signal.SIGHUP if self._interactive else signal.SIGTERM)
        self._reap()

    def _own_ending(self, task: int) -> Json:
        if self._wait_status is None:
            return {"exit_code": None, "reason": "it could not be killed"}
        if "spread" in self._grant:
            from . import node

            failure = node.first_failure(self._run_dir, task, self._attempt)
            if failure is not None:
                return failure
        failed_step = launch.preparation_failure(self._spec, rundir.task_file(self._run_dir, task, "step"))
        return exits.ending(processes.return_code(self._wait_status), failed_step)

    def _result(self, task: int, verdict: Optional[Json], was_warned: bool) -> Json:
        ending = self._own_ending(task)
        has_failed = ending["exit_code"] != 0
        was_killed = ending["exit_code"] == 128 + signal.SIGKILL
        guess = verdict is not None and verdict.pop("guess", False)
        if verdict is None and was_killed and self._interactive and self._ask_scheduler:
            time.sleep(_KILL_SWEEP)
        if verdict is None or guess:
            # A scheduler signals the command directly, and a command that then exits with 0 has not succeeded.
            by_scheduler = self._ask_scheduler(has_failed) if self._ask_scheduler else None
            if by_scheduler or guess or has_failed:
                verdict = rundir.read_stop(self._run_dir, task) or by_scheduler or verdict
        if was_killed and system.memory_kills() > self._memory_kills:
            ending["reason"] += ", when the kernel ran out of memory for it"
        if verdict is None and has_failed and was_warned:
            verdict = _verdict("timeout", "after the warning of its time limit, " + ending["reason"])
        if verdict is not None:
            return dict(verdict, exit_code=ending["exit_code"])
        return dict(ending, state="failed") if has_failed else {"state": "succeeded", "exit_code": 0}


def _tend(nested: str) -> bool:
    """Keeps a task's own queue moving, and says whether it still has jobs."""
    if not spool.live_jobs(nested):
        return False
    spool.wake(nested)
    return True
