"""A user's accounts, QOS and limits.

The controller gives most of them, in `scontrol -o show assoc_mgr`. Only the database knows the rest, such as which QOS
the user may use.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from accelctl.backends.slurm.syntax.fields import names_in, number_at, records

#: Each of these is overruled only by another of its kind.
KINDS = PER_JOB, PER_NODE, PER_USER, PER_ACCOUNT, PER_GROUP, MINUTES_PER_JOB = (
    "MaxTRESPJ",
    "MaxTRESPN",
    "MaxTRESPU",
    "MaxTRESPA",
    "GrpTRES",
    "MaxTRESMinsPJ",
)
MINIMUM = "MinTRESPJ"
#: By kind and resource: `time` in seconds, `jobs` that run at once, `mem` in MiB, and the others under Slurm's names,
#: such as `gres/gpu`.
Limits = Mapping[tuple[str, str], int]

_MEBIBYTES = {"": 1, "M": 1, "G": 2**10, "T": 2**20, "P": 2**30}


class Association(NamedTuple):
    account: str
    partition: str | None
    limits: Limits
    #: The QOS that its jobs may use, and the one that they get. None if the database did not say.
    qos: tuple[str, ...] | None = None
    default_qos: str | None = None


class Qos(NamedTuple):
    limits: Limits
    #: Such as OverPartQOS. None if the database did not say.
    flags: tuple[str, ...] | None = None
    #: The other QOS whose jobs it preempts.
    preempts: tuple[str, ...] = ()
    #: Whether it has a PreemptMode of its own.
    has_preempt_mode: bool = False
    priority: int = 0
    #: What its jobs' use is multiplied by when it is charged.
    usage_factor: float = 1


class Accounting(NamedTuple):
    default_account: str | None = None
    #: The user's own.
    associations: tuple[Association, ...] = ()
    parent_accounts: Mapping[str, str] = {}
    qos: Mapping[str, Qos] = {}

    def lineage(self, account: str) -> list[str]:
        """The account and those above it."""
        chain = [account]
        while (parent := self.parent_accounts.get(chain[-1])) and parent not in chain:
            chain.append(parent)
        return chain


def _limits(fields: Mapping[str, str]) -> Limits:
    limits: dict[tuple[str, str], int] = {}
    for kind in (*KINDS, MINIMUM):
        amounts = re.findall(r"(?:^|,)([^,=]+)=([0-9]{1,18}(?:\.[0-9]{1,9})?)([MGTP]?)", fields.get(kind, ""))
        for name, number, unit in amounts:
            amount = round(float(number) * _MEBIBYTES[unit])
            limits[kind, name] = min(amount, limits.get((kind, name), amount))
    for kind, key in ((PER_USER, "MaxJobs"), (PER_GROUP, "GrpJobs")):
        if (jobs := number_at(fields, key)) is not None:
            limits[kind, "jobs"] = jobs
    if (minutes := number_at(fields, "MaxWallPJ")) is not None:
        limits[PER_JOB, "time"] = minutes * 60
    return limits


def _without_id(name: str) -> str:
    return name.partition("(")[0]


def _qos(row: Mapping[str, str]) -> Qos:
    has_mode = row.get("PreemptMode", "OFF") != "OFF"
    return Qos(_limits(row), has_preempt_mode=has_mode, priority=number_at(row, "Priority") or 0)


def parse_accounting(text: str, user: str) -> Accounting:
    """From `scontrol -o show assoc_mgr`."""
    users = [fields for fields in records(text, "UserName") if _without_id(fields["UserName"]) == user]
    rows = [fields for fields in records(text, "ClusterName") if "Account" in fields]
    parents = {row["Account"]: _without_id(row["ParentAccount"]) for row in rows if row.get("ParentAccount")}
    tree = Accounting(parent_accounts=parents)
    # An account's other limits are copied down to its users' rows, but those on the whole group are not.
    of_group = {row["Account"]: row.get("GrpTRES", "") for row in rows if not row.get("UserName")}

    def association(row: Mapping[str, str]) -> Association:
        shared = [row.get("GrpTRES", ""), *(of_group.get(name, "") for name in tree.lineage(row["Account"]))]
        return Association(row["Account"], row.get("Partition") or None, _limits({**row, "GrpTRES": ",".join(shared)}))

    return tree._replace(
        default_account=(users[0].get("DefAccount") or None) if users else None,
        associations=tuple(association(row) for row in rows if _without_id(row.get("UserName", "")) == user),
        qos={_without_id(row["QOS"]): _qos(row) for row in records(text, "QOS")},
    )


def _rows(text: str, width: int) -> list[list[str]]:
    rows = (line.split("|") for line in text.splitlines())
    return [row for row in rows if len(row) == width]


def with_database(accounting: Accounting, association_text: str, qos_text: str) -> Accounting:
    """Adds what sacctmgr printed for the queries in `runner.schedulers.slurm.queries`."""
    associations = {(each.account, each.partition): each for each in accounting.associations}
    for account, partition, names, stated in _rows(association_text, 4):
        key, allowed = (account, partition or None), names_in(names)
        # With no default of its own, an association's only QOS serves as one.
        default = stated or (allowed[0] if len(allowed) == 1 else "normal")
        associations[key] = associations.get(key, Association(*key, {}))._replace(qos=allowed, default_qos=default)

    qos = dict(accounting.qos)
    for name, flags, preempts, factor, per_user, per_account, jobs in _rows(qos_text, 7):
        known = qos.get(name, Qos({}))
        qos[name] = known._replace(
            limits={**known.limits, **_limits({PER_USER: per_user, PER_ACCOUNT: per_account, "MaxJobs": jobs})},
            flags=names_in(flags),
            preempts=names_in(preempts),
            usage_factor=float(factor) if re.fullmatch(r"[0-9]{1,9}\.[0-9]{1,9}", factor) else 1,
        )

    accounts = {account for account, _ in associations}
    default_account = accounting.default_account or (min(accounts) if len(accounts) == 1 else None)
    return accounting._replace(default_account=default_account, associations=tuple(associations.values()), qos=qos)
