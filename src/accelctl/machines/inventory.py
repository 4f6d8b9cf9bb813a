"""Everything of ours in a project, in every zone, as Google tells it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from accelctl.backends.google.backend import GoogleBackend
from accelctl.backends.google.project import DEADLINE, JOB, OWNER, ROLE, name_of
from accelctl.google import batch_requests, compute_requests, errors, names, tpu_requests
from accelctl.google.access import all_of
from accelctl.google.client import Listing
from accelctl.google.machines import labels_of
from accelctl.google.request import Json, Request
from accelctl.google.resources import VIEWS, Resource
from accelctl.jobs import adoption
from accelctl.jobs.client import Client
from accelctl.jobs.records import Record
from accelctl.jobs.watcher import Watcher
from accelctl.machines import costs
from accelctl.model.status import Status


class CloudItem(NamedTuple):
    """Read it by attribute: later versions add fields. Money is in US dollars at list prices; None is unknown."""

    #: `job`, `queued`, `tpu` or `vm`.
    kind: str
    name: str
    #: A zone, or a job's region.
    place: str
    state: str
    hardware: str
    #: In seconds since 1970.
    created: float
    #: What it costs now. A job's and a queued resource's is in their machines'.
    hourly_cost: float | None = 0
    #: A job's is for all its attempts. A machine's is since it last started.
    cost: float | None = 0
    #: Our id for the job that it belongs to.
    job: str | None = None
    #: When `cloud sweep` takes it to be overdue.
    deadline: float | None = None


class Listed(NamedTuple):
    """As Google's APIs give them, whoever's they are, but for Batch jobs: those are this user's."""

    batch: list[Json]
    queued: list[Json]
    nodes: list[Json]
    vms: list[Json]
    #: What could not be seen.
    problems: list[str]

    def job_tokens(self, owner: str) -> set[str]:
        return {token for each in (*self.batch, *self.queued, *self.vms) if (token := token_of(each, owner))}


class Inventory(NamedTuple):
    items: list[CloudItem]
    problems: list[str]


def deadline_of(resource: Json) -> float | None:
    written = labels_of(resource).get(DEADLINE, "")
    return float(written) if written.isdecimal() else None


def list_all(backend: GoogleBackend) -> Listed:
    google, project, problems = backend.google, backend.google.project, []

    def listed(asked: tuple[Request, str]) -> Listing:
        try:
            return google.list(*asked)
        except errors.ApiDisabled:
            return Listing([], [])
        except errors.PermissionDenied as error:
            problems.append(f"{asked[1]} are not listed: {error}")
            return Listing([], [])

    listings = all_of(
        listed,
        [
            (batch_requests.list_labelled(project, OWNER, [backend.project.owner]), "jobs"),
            (tpu_requests.list_all("queuedResources", project), "queuedResources"),
            (tpu_requests.list_all("nodes", project), "nodes"),
            (compute_requests.list_instances(project), "instances"),
        ],
    )
    silent = sorted({place for each in listings for place in each.unreachable})
    problems += [f"{each} did not answer, so whatever is there is not known" for each in silent]
    batch, queued, nodes, vms = (each.items for each in listings)
    return Listed(batch, queued, nodes, vms, problems)


def _hardware(resource: Resource) -> str:
    if resource.kind == "vm":
        return " ".join(filter(None, (names.last_part(resource.details["machineType"]), resource.accelerator)))
    return (resource.accelerator or "") + (f" x {len(resource.nodes)}" if len(resource.nodes) > 1 else "")


def _where(place: Mapping[str, Any], batch: list[Json], machines: list[Json]) -> str:
    """Where Google shows it to be or to have run, and failing that, everywhere that it was allowed."""
    if place["kind"] == "batch":
        own = (job for job in batch if labels_of(job).get(ROLE) != "watcher")
        shown = [batch_requests.region_of(job) for job in own if "CANCEL" not in batch_requests.state_of(job)]
    elif place["kind"] == "tpu":
        shown = [names.location_in(each["name"]) for each in machines if "tpu" in each]
    else:
        shown = [names.last_part(each["zone"]) for each in machines]
    first, *others = shown or place["zones"] or place["places"]
    return str(first) + (f" or {len(others)} more" if others else "")


def _of_job(record: Record, status: Status, batch: list[Json], machines: list[Json]) -> CloudItem:
    place = record.handle.place
    where = _where(place, batch, machines)
    name, deadline = name_of(record.handle.token), None if status.finished else place["limits"]["deadline"]
    return CloudItem(
        "job", name, where, status.state, place["what"], record.submitted, 0, status.cost, record.id, deadline
    )


def token_of(resource: Json, owner: str) -> str | None:
    """The job that a resource belongs to, if it has our label and this user's mark."""
    labels = labels_of(resource)
    return labels.get(JOB) if labels.get(OWNER) == owner else None


def _is_ours(resource: Json, owner: str) -> bool:
    labels = labels_of(resource)
    return bool(token_of(resource, owner)) or (names.REQUEST_LABEL in labels and OWNER not in labels)


def follow_jobs(
    client: Client, backend: GoogleBackend, held: Listed
) -> tuple[dict[str, tuple[Record, Status]], list[str]]:
    """By token. Jobs that this machine did not know get records, and so ids."""
    records, problems = adoption.adopt(client.store, backend, held.job_tokens(backend.project.owner))
    watcher = Watcher(client, records).look()
    return {each.handle.token: (watcher[each.id].record, watcher[each.id].status()) for each in records}, problems


def take(client: Client, backend: GoogleBackend) -> Inventory:
    """This user's jobs with their machines, and the machines that anyone made with accelctl's other commands."""
    held, owner = list_all(backend), backend.project.owner
    jobs, problems = follow_jobs(client, backend, held)

    def of(token: str, resources: list[Json]) -> list[Json]:
        return [each for each in resources if token_of(each, owner) == token]

    items = [
        _of_job(record, status, of(token, held.batch), of(token, held.queued + held.vms))
        for token, (record, status) in jobs.items()
    ]
    kinds = {"queued": held.queued, "tpu": held.nodes, "vm": held.vms}
    ours = [VIEWS[kind](each) for kind, every in kinds.items() for each in every if _is_ours(each, owner)]
    for each, spending in zip(ours, costs.spending_of(backend.google, ours, backend.cloud), strict=True):
        token, deadline = each.labels.get(JOB), deadline_of(dict(each.details))
        about = (each.kind, each.name, each.zone, each.state, _hardware(each), each.created or 0)
        items.append(CloudItem(*about, *spending, jobs[token][0].id if token in jobs else None, deadline))
    return Inventory(items, [*held.problems, *problems])
