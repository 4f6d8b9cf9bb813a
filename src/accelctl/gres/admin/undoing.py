"""Works out what an undo would put back."""

from collections.abc import Mapping
from typing import NamedTuple

from accelctl.gres import tree
from accelctl.gres.admin import sites
from accelctl.gres.admin.access import Admin
from accelctl.gres.admin.backups import Backup, Change
from accelctl.gres.admin.hosts import failure_of
from accelctl.gres.rules.reload import check_reload
from accelctl.gres.tree import Tree
from accelctl.model.errors import Error, Unreachable
from accelctl.model.finding import Finding
from accelctl.runner.admin import slurm_admin
from accelctl.transport.remote import RemoteHost


class Undoing(NamedTuple):
    #: From the files as they are now.
    changes: list[Change]
    #: Of those files, by host.
    digests: Mapping[str, Mapping[str, str | None]]
    #: As the controller will read it.
    slurm: Tree
    findings: list[Finding]


def without_hosts(backup: Backup, skipped: set[str]) -> Backup:
    """For an undo that must do without nodes which have since been lost."""
    return backup._replace(
        changes=[change for change in backup.changes if change.host not in skipped],
        impact=backup.impact.without(skipped),
        registered_before={name: gres for name, gres in backup.registered_before.items() if name not in skipped},
    )


def _restored(admin: Admin, backup: Backup) -> Tree:
    texts = {change.path: change.before for change in backup.changes if change.host == admin.name}
    read = sites.reader_on(admin.host)
    return tree.load(admin.config, lambda path: texts[path] if path in texts else read(path))


def _side_effects(admin: Admin, slurm: Tree) -> list[Finding]:
    try:
        return check_reload(slurm, admin.control.running())
    except Unreachable:
        return []  # the apply may be why it is down


def plan_undo(admin: Admin, backup: Backup, force: bool) -> Undoing:
    slurm = _restored(admin, backup)
    if backup.phase in ("draining", "undone"):
        return Undoing([], {}, slurm, [])
    by_host: dict[str, list[Change]] = {}
    for change in backup.changes:
        by_host.setdefault(change.host, []).append(change)

    def read(name: str, host: RemoteHost) -> list[Change]:
        found = host.call(slurm_admin.digests, [change.path for change in by_host[name]])
        changes = []
        for change in by_host[name]:
            known = {slurm_admin.digest(text): text for text in (change.before, change.after)}
            if found[change.path] not in known and not force:
                raise Error(f"{change.path} has been edited since the apply; --force discards that edit")
            now = known[found[change.path]] if found[change.path] in known else host.call(slurm_admin.read, change.path)
            changes.append(change._replace(before=now, after=change.before))
        return changes

    found, errors = admin.each("reading the files", list(by_host), read)
    if errors:
        raise failure_of("nothing was undone", errors)
    changes = [change for each in found.values() for change in each if change.before != change.after]
    admin.try_everywhere(
        changes, backup.controllers if backup.impact.restarts_controller else [], backup.impact.restarted
    )
    digests = {name: {each.path: slurm_admin.digest(each.before) for each in own} for name, own in found.items()}
    return Undoing(changes, digests, slurm, _side_effects(admin, slurm))
