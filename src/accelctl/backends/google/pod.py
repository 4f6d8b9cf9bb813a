"""A TPU that exists already, through the host backend: the first worker's queue gives it to one job at a time."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar, cast

from accelctl.backends.google import merging
from accelctl.backends.host import HostBackend
from accelctl.google.access import all_of
from accelctl.model.errors import BadInput, Error
from accelctl.model.job import Job
from accelctl.model.plan import Parent, Plan
from accelctl.model.progress import Warn
from accelctl.runner import files, inputs, outputs, pod, rundir, trees
from accelctl.transport.remote import RemoteHost
from accelctl.transport.ssh import Ssh

_P = ParamSpec("_P")
_R = TypeVar("_R")
_EVERYWHERE = (trees.receive, trees.lay_out, inputs.link, rundir.create)
#: A worker that is down has nothing running, and must not keep the first from hearing of these.
_WHERE_POSSIBLE = (rundir.stop, rundir.fence, rundir.forget_environment, files.remove_tree, trees.prune)


def _there(root: str, other: RemoteHost, value: Any) -> Any:
    """A path below the first worker's `root`, or a spec, as it is on another worker."""
    if isinstance(value, dict) and "workdir" in value:
        return {**value, "workdir": _there(root, other, value["workdir"])}
    is_ours = isinstance(value, str) and f"{value}/".startswith(f"{root}/")
    return other.root + value[len(root) :] if is_ours else value


class PodHost(RemoteHost):
    """The first worker, which passes on to the `others` what they too must do."""

    others: Sequence[RemoteHost] = ()
    #: Each worker's, on the network that they share.
    addresses: Sequence[str] = ()
    _holders: dict[str, tuple[RemoteHost | None, dict[str, Any]]]

    def on_others(self, function: Callable[..., _R], *args: Any) -> list[_R]:
        root = self.root  # asking for it may take a lock that this thread holds
        return all_of(lambda other: other.call(function, *(_there(root, other, each) for each in args)), self.others)

    def _describe(self, run_dir: str, workdir: str, wanted: list[str]) -> dict[str, Any]:
        answers = [
            super().later(outputs.describe, run_dir, workdir, wanted)(),
            *self.on_others(outputs.describe, run_dir, workdir, wanted),
        ]
        workers = enumerate(zip((None, *self.others), answers, strict=True))
        self._holders = merging.merged(
            (host, f"node{rank}", each) for rank, (host, answer) in workers for each in answer["entries"]
        )
        return merging.described(self._holders, wanted)

    def _read(self, workdir: str, spans: list[tuple[str, int, int]]) -> list[str]:
        pieces: dict[tuple[str, int, int], str] = {}
        for host in dict.fromkeys(self._holders[name][0] for name, _, _ in spans):
            own = [span for span in spans if self._holders[span[0]][0] is host]
            asked = [(self._holders[name][1].get("beside", name), offset, length) for name, offset, length in own]
            got = (
                host.call(outputs.read, _there(self.root, host, workdir), asked)
                if host
                else super().later(outputs.read, workdir, asked)()
            )
            pieces.update(zip(own, got, strict=True))
        return [pieces[span] for span in spans]

    def later(self, function: Callable[_P, _R], *args: _P.args, **kwargs: _P.kwargs) -> Callable[[], _R]:
        asked: Any = function
        if asked in (outputs.describe, outputs.read):
            answer = cast(Callable[..., Any], self._describe if asked is outputs.describe else self._read)(*args)
            return lambda: cast(_R, answer)
        first = super().later(function, *args, **kwargs)
        if asked is trees.missing:
            return lambda: cast(_R, sorted(set(cast(Any, first())).union(*self.on_others(asked, *args))))
        if asked is inputs.problem:
            return lambda: cast(_R, next(filter(None, (first(), *self.on_others(asked, *args))), None))
        if asked in _EVERYWHERE:
            self.on_others(asked, *args)
        elif asked in _WHERE_POSSIBLE:
            with suppress(Error):
                self.on_others(asked, *args)
        return first


def reopen(ssh: Sequence[str], root: str, target: str, others: Sequence[Sequence[Any]]) -> PodHost:
    host = PodHost(Ssh(ssh[-1], ssh[:-1], adopt_socket=False), root, target)
    host.others = [RemoteHost(Ssh(words[-1], words[:-1], adopt_socket=False), there, target) for words, there in others]
    return host


class PodBackend(HostBackend):
    host: PodHost

    def plan(self, job: Job, parents: Sequence[Parent], token: str) -> Plan:
        host = self.host
        others = () if job.interactive else host.others
        if others and (job.array or job.retries):
            raise BadInput(
                f"a job on {self.target.name} runs once on each worker, so it takes no --array or --retries."
            )
        # Only one process can hold a TPU's chips, so a job takes the whole machine.
        plan = super().plan(job._replace(cpus=max(job.cpus or 0, self._scope.cpus)), parents, token)
        roots = all_of(lambda other: other.root, host.others)
        place = {
            **plan.handle.place,
            "others": [[other.ssh, root] for other, root in zip(host.others, roots, strict=True)],
        }
        plan = plan._replace(handle=plan.handle._replace(place=place))
        if not others:
            return plan
        leading = [host.facts["python"], "-IS", host.runner, "lead", plan.handle.run_dir]
        ours = {"command": job.command, "secret": os.urandom(16).hex(), "master": host.addresses[0]}
        choice = f"all {len(others) + 1} workers of {self.target.name}"
        return plan._replace(spec={**plan.spec, "command": leading, "pod": ours}, choice=choice)

    def start(self, plan: Plan, warn: Warn) -> tuple[str, ...]:
        host, run_dir = self.host, plan.handle.run_dir

        def enlist(rank: int) -> dict[str, Any]:
            other, address = host.others[rank - 1], host.addresses[rank]
            other.install_runner()
            port = other.call(pod.enlist, _there(plan.handle.root, other, run_dir), other.runner, address)
            return {"rank": rank, "address": address, "port": port}

        if "pod" in plan.spec:
            host.later(
                files.write_json, os.path.join(run_dir, pod.MEMBERS), all_of(enlist, range(1, len(host.addresses)))
            )
        return super().start(plan, warn)
