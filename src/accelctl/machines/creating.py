"""Carries out an order: one machine, in the first zone that has room."""

from collections.abc import Callable
from contextlib import suppress

from accelctl.google import errors, finding, names, operations
from accelctl.google.client import Google
from accelctl.google.request import Json
from accelctl.google.resources import IN_LINE, NOUNS, PASSING, RUNNING, Resource, delete_command
from accelctl.machines import changing, waiting
from accelctl.machines.orders import Creation
from accelctl.model.errors import BadInput, Error, Unreachable
from accelctl.model.progress import Progress

#: Looks for a finished create's machine, which take about six seconds in all.
_MOST_MISSES = 9


def _name_taken(order: Creation, zone: str) -> BadInput:
    return BadInput(
        f"there is already a {NOUNS[order.kind]} named {order.name} in {zone}. Choose another name or, "
        f"to rejoin its creation, run `accelctl {order.kind} wait {order.name} --zone={zone}`."
    )


def _explained(google: Google, order: Creation, zone: str, error: errors.GoogleError) -> errors.GoogleError:
    with suppress(Error):  # Google's own words will have to do
        return order.explain(google, error, zone) or error
    return error


def _ours(google: Google, order: Creation, zone: str) -> Resource | None:
    seen = finding.look(google, order.kind, zone, order.name)
    return seen if seen and operations.is_marked(dict(seen.details), order.mark) else None


def _still_there(google: Google, resource: Resource) -> str:
    command = delete_command(resource.kind, resource.name, resource.zone, google.project, resource.kind == "queued")
    return (
        f"{resource.name} exists and is {resource.state}, so it holds quota and may be billed. "
        f"To be rid of it, run `{command}`."
    )


def _send(google: Google, order: Creation, zone: str, progress: Progress, wait: bool) -> Json | None:
    """Returns the operation, if there is one to follow."""
    request, place = order.requests[zone], (order.kind, zone, order.name)
    get = finding.get_request(order.kind, google.project, zone, order.name)
    try:
        operation = operations.send_once(google, request, get, order.mark)
        if operation is not None and (wait or operations.is_done(operation)):
            waiting.follow(google, request, operation, zone, order.name, progress, "create")
        elif wait:
            waiting.rejoin(google, *place, progress)
    except errors.AlreadyExists:
        if _ours(google, order, zone):
            return None  # our own repeat was accepted, and then met the first
        if finding.look(google, *place):
            raise _name_taken(order, zone) from None
        raise  # one of a queued resource's nodes, perhaps
    except errors.NoSuchPlace as error:
        raise _explained(google, order, zone, error) from None
    except errors.ZoneRefusal:
        raise
    except errors.GoogleError as error:
        left = None
        with suppress(Error):
            left = _ours(google, order, zone)
        if left and left.state != "DELETING":
            raise Error(f"{error} {_still_there(google, left)}") from None
        if isinstance(error, errors.Invalid | errors.NotFound):
            raise _explained(google, order, zone, error) from None
        raise
    return operation


def _create_in(google: Google, order: Creation, zone: str, progress: Progress, wait: bool) -> Resource:
    request, place = order.requests[zone], (order.kind, zone, order.name)
    operation = _send(google, order, zone, progress, wait)
    # Google may have accepted the request, or even finished it, and not yet show the machine.
    misses = 0
    for seen in operations.watch(google, lambda: finding.look(google, *place)):
        if seen:
            break
        if wait or operation is None or operations.is_done(operation := operations.look(google, request, operation)):
            misses += 1
        if misses > _MOST_MISSES:
            break
    if seen and wait and seen.state in PASSING[order.kind] and (order.kind != "queued" or seen.state == "CREATING"):
        seen = waiting.settled(google, *place, progress)
    if not seen:
        if operation and operations.is_done(operation):
            operations.wait(google, request, operation)
        raise Unreachable(f"Google accepted {order.name} in {zone}, but does not show it.")
    if wait and order.kind != "queued" and seen.state != RUNNING[order.kind]:
        raise Error(f"{seen} did not come up. {_still_there(google, seen)}")
    return seen


def _clear_away(google: Google, order: Creation, zone: str, progress: Progress) -> None:
    """What this create has in the zone would hold quota, and might be billed beside another zone's machine."""
    if left := _ours(google, order, zone):
        try:
            changing.change(google, "delete", left, progress, force=True)
        except Error as error:
            raise Error(f"the failed create could not be undone: {error} {_still_there(google, left)}") from None


def _require_free_name(google: Google, order: Creation) -> None:
    """An earlier run may have ended up in any of the zones."""
    found = finding.list_resources(google, order.kind)
    for each in found.resources:
        if each.name == order.name and each.zone in order.requests:
            raise _name_taken(order, each.zone)
    if silent := [zone for zone in order.requests if {zone, names.region_of(zone)} & {*found.unreachable}]:
        raise Unreachable(
            f"{finding.shortlist(silent)} did not answer, so {order.name} may already be there. "
            "Try again, or leave that out of --zones."
        )


def _has_earlier_namesake(google: Google, made: Resource, zone: str) -> bool:
    seen = finding.look(google, made.kind, zone, made.name)
    return seen is not None and (seen.created or 0, zone) < (made.created or 0, made.zone)


def _yield_to_a_rival(
    google: Google, order: Creation, made: Resource, progress: Progress, warn: Callable[[str], None]
) -> None:
    """Google keeps a name unique only within a zone. Of two creates that ran at once, the later undoes itself."""
    for zone in (each for each in order.requests if each != made.zone):
        try:
            if not _has_earlier_namesake(google, made, zone):
                continue
            rival = waiting.settled(google, order.kind, zone, order.name, progress)  # it may yet fail
        except Error as error:
            warn(f"it is not known whether another {order.name} was made in {zone} meanwhile: {error}")
            continue
        if rival and rival.state in (RUNNING[order.kind], *IN_LINE):
            _clear_away(google, order, made.zone, progress)
            raise _name_taken(order, zone)


def _is_ruled_out(zone: str, refusals: dict[str, errors.ZoneRefusal]) -> bool:
    quotas = {tried: error.scope for tried, error in refusals.items() if isinstance(error, errors.QuotaExceeded)}
    return any(
        scope == "project" or (scope == "region" and names.region_of(tried) == names.region_of(zone))
        for tried, scope in quotas.items()
    )


def _refused_everywhere(order: Creation, refusals: dict[str, errors.ZoneRefusal]) -> Error:
    if len(order.requests) == 1:
        (error,) = refusals.values()
        return BadInput(str(error)) if isinstance(error, errors.NotOffered) else error
    reasons = [
        f"\n  {zone}: {refusals.get(zone, 'not tried, since the same quota applies.')}" for zone in order.requests
    ]
    return Error(f"no zone could make {order.name}, and nothing was left behind:{''.join(reasons)}")


def create(
    google: Google, order: Creation, progress: Progress, warn: Callable[[str], None], wait: bool = True
) -> Resource:
    """Moves on only after a definite refusal, never after an outcome that is not known."""
    if len(order.requests) > 1:
        if not wait:
            raise BadInput("--zones has to wait to learn of a stock-out, so it cannot be used with --async.")
        _require_free_name(google, order)
    refusals: dict[str, errors.ZoneRefusal] = {}
    for zone in order.requests:
        if _is_ruled_out(zone, refusals):
            continue
        with waiting.leavable(google, order.kind, zone, order.name):
            try:
                made = _create_in(google, order, zone, progress, wait)
            except errors.ZoneRefusal as refusal:
                refusals[zone] = refusal
            else:
                _yield_to_a_rival(google, order, made, progress, warn)
                return made
            _clear_away(google, order, zone, progress)
        if zone != [*order.requests][-1]:
            warn(f"moving on from {zone}: {refusals[zone].said}")
    raise _refused_everywhere(order, refusals)


def await_capacity(google: Google, queued: Resource, progress: Progress) -> Resource:
    """Until a queued resource is ACTIVE."""
    with waiting.leavable(google, "queued", queued.zone, queued.name):
        seen = waiting.settled(google, "queued", queued.zone, queued.name, progress, through_queue=True)
    if not seen:
        raise Error(f"{queued} was deleted while it waited.")
    waiting.require_fulfilled(google, seen)
    return seen
