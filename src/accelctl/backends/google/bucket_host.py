"""A bucket in the place of a host. It answers the runner's functions, so jobs are staged and fetched alike."""

import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

from accelctl.backends.google import boot
from accelctl.backends.google.bucket_logs import Logs
from accelctl.backends.google.bucket_outputs import Outputs
from accelctl.backends.google.bucket_staging import Staging
from accelctl.google import errors
from accelctl.model.errors import BadInput, Error, Unreachable
from accelctl.runner import files, inputs, logs, outputs, ranges, rundir, trees, usage
from accelctl.runner.cloud import ledger, workdir
from accelctl.runner.cloud.bucket import Bucket, in_parallel
from accelctl.runner.cloud.ledger import Ledger
from accelctl.runner.stack import snapshot, store
from accelctl.transport.host import LocalHost

_P = ParamSpec("_P")
_R = TypeVar("_R")
_Json = dict[str, Any]


class BucketHost:
    ssh: tuple[str, ...] = ()
    facts: Mapping[str, Any] = {}
    runner = boot.RUNNER

    def __init__(self, bucket: Bucket) -> None:
        self.root = self.far_name = bucket.url
        self._bucket = bucket
        self._ledgers: dict[str, Ledger] = {}
        self._links: dict[str, list[tuple[str, str]]] = {}
        self._staging, printed, saved = Staging(bucket), Logs(bucket), Outputs(bucket)
        self._answers: dict[Callable[..., Any], Callable[..., Any]] = {
            rundir.create: self._create,
            rundir.fence: self._fence,
            rundir.survey: self._survey,
            rundir.stop: lambda run_dir, *verdict: self.ledger(run_dir).stop(*verdict),
            rundir.conclude: self._conclude,
            rundir.forget_environment: lambda run_dir: bucket.at(run_dir).delete(ledger.ENVIRONMENT),
            files.remove_tree: self._remove,
            files.is_folder: lambda _path: False,
            inputs.problem: self._input_problem,
            inputs.link: self._links.__setitem__,
            trees.missing: self._missing,
            trees.receive: self._staging.receive,
            trees.lay_out: self._staging.lay_out,
            trees.prune: self._staging.prune,
            logs.read: printed.read,
            logs.tails: printed.tails,
            logs.scheduler_words: lambda _run_dir: "",
            outputs.describe: saved.describe,
            outputs.read: saved.read,
            usage.read: self._usage,
            files.read_json: lambda url: bucket.read_json(url.removeprefix(self.root + "/")),
            snapshot.system: lambda: {"platform": "x86_64"},
            store.exists: lambda url: bool(bucket.list(url.removeprefix(self.root + "/"))),
            store.receive: self._staging.receive_tool,
            store.keep: self._staging.keep_tool,
        }

    def ledger(self, run_dir: str) -> Ledger:
        return self._ledgers.setdefault(run_dir, Ledger(self._bucket.at(run_dir)))

    def call(self, function: Callable[_P, _R], *args: _P.args, **kwargs: _P.kwargs) -> _R:
        if function not in self._answers:
            raise BadInput(
                "this needs a machine, and on Google Cloud there is none until a job runs. Use --on vm:NAME."
            )
        try:
            result: _R = self._answers[function](*args, **kwargs)
        except OSError as error:
            raise (Unreachable if isinstance(error, ConnectionError) else Error)(str(error)) from None
        except (ValueError, KeyError, TypeError) as error:
            raise Error(f"something of accelctl's in {self.root} is damaged ({error!r}).") from None
        return result

    def later(self, function: Callable[_P, _R], *args: _P.args, **kwargs: _P.kwargs) -> Callable[[], _R]:
        result = self.call(function, *args, **kwargs)
        return lambda: result

    def install_runner(self) -> None:
        """Each job gets its own copy. This only makes sure, before anything is sent, that there is a bucket."""
        address = self._bucket.address("").partition("/o/")[0] + "/o?maxResults=1&fields=nextPageToken"
        if self._bucket.exchange("GET", address, None, {}, (404,)).status == 404:
            raise BadInput(
                f"there is no bucket gs://{self._bucket.name} for your jobs yet. Run `accelctl cloud setup`."
            )

    def attach(self, command: Sequence[str], changes: Mapping[str, str | None]) -> int:
        """What reaches a job's machine is an ssh that runs here."""
        return LocalHost("").attach(command, changes)

    def open(self, command: Sequence[str], changes: Mapping[str, str | None]) -> "subprocess.Popen[bytes]":
        return LocalHost("").open(command, changes)

    def expand(self, path: str) -> str:
        return path

    def _missing(self, root: str, digests: list[str]) -> list[str]:
        try:
            return self._staging.missing(root, digests)
        except Error:  # a dry run needs no bucket and no login, and a real one meets the cause next
            return digests

    def _input_problem(self, _workdir: str | None, links: list[tuple[str, str]]) -> str | None:
        for source, _ in links:
            if not source.startswith("gs://"):
                return f"{source} is not in a bucket; write gs://BUCKET/FOLDER:PATH"
            try:
                if not next(workdir.objects_of(self._bucket, source), None):
                    return f"{source} does not exist"
            except errors.PermissionDenied:
                continue  # the job's account may have a right that the user lacks, and its machine checks again
        return None

    def _create(self, run_dir: str, spec: _Json, variables: dict[str, str], _inherit: bool, scripts: _Json) -> None:
        run = self._bucket.at(run_dir)
        whole = {**spec, "version": ledger.VERSION, "scripts": scripts, "inputs": self._links.get(spec["workdir"], [])}
        contents = {
            boot.RUNNER: boot.packed_runner(),
            ledger.ENVIRONMENT: files.dumps(variables),
            ledger.SPEC: files.dumps(whole),
        }
        in_parallel(lambda name: run.write(name, contents[name]), contents)
        run.write(ledger.OPEN, b"")

    def _fence(self, run_dir: str, reason: str, keep_marker: bool) -> bool:
        book = self.ledger(run_dir)
        if book.run.read(ledger.OPEN) is not None or (keep_marker and book.run.list()):
            book.stop("failed", reason)
            if any("started" in each for history in book.survey().histories.values() for each in history):
                book.run.delete(ledger.STOP)
                return False
        self._remove(run_dir, keep=ledger.STOP if keep_marker else None)
        return True

    def _remove(self, run_dir: str, keep: str | None = None) -> None:
        run = self._bucket.at(run_dir)
        run.delete(ledger.OPEN)
        in_parallel(run.delete, (each.name for each in run.list() if each.name != keep))

    def _survey(self, run_dirs: dict[str, str]) -> dict[str, _Json]:
        def survey(run_dir: str) -> _Json:
            try:
                found = self.ledger(run_dir).survey(ranges.expand(run_dirs[run_dir]))
            except (Error, ValueError) as error:
                return {"error": str(error)}
            tasks = [[task, ledger.as_record(history, time.time())] for task, history in found.histories.items()]
            return {"exists": found.exists or bool(found.stop), "stop": found.stop, "tasks": tasks}

        return dict(zip(run_dirs, in_parallel(survey, run_dirs), strict=True))

    def _conclude(self, run_dir: str, tasks: list[int], state: str, reason: str, cause: str | None = None) -> None:
        in_parallel(lambda task: self.ledger(run_dir).conclude(task, state, reason), tasks)

    def _usage(self, run_dir: str, task: int, nodes: int) -> list[_Json]:
        found = in_parallel(lambda rank: self._bucket.at(run_dir).read_json(f"usage/{task}.{rank}"), range(nodes))
        return [{**row, "rank": rank} for rank, rows in enumerate(found) for row in rows or ()]
