"""Which of a Slurm site's partitions a job may use, and with which QOS."""

from collections.abc import Iterator

from accelctl.model.job import Job
from accelctl.placement.slurm_limits import Obstacle, outside_limits
from accelctl.placement.slurm_site import Site
from accelctl.slurm_syntax import hostlist
from accelctl.slurm_syntax.site import Partition

#: A QOS with one of these lifts a partition's limits. That is a privilege, which only --qos should use.
_PRIVILEGES = ("OverPartQOS", "PartitionTimeLimit", "PartitionMaxNodes", "PartitionMinNodes", "RequiresReservation")


def _in_groups(partition: Partition, site: Site) -> bool:
    return partition.groups.allowed is None or not set(partition.groups.allowed).isdisjoint(site.groups)


def _for_groups(partition: Partition) -> str:
    return f"is only for the groups {', '.join(partition.groups.allowed or ())}"


def _closed_to_account(partition: Partition, job: Job, site: Site) -> str | None:
    accounts, account = partition.accounts, job.account or site.accounting.default_account
    lineage = set(site.accounting.lineage(account.lower())) if account else set()
    if accounts.allowed is not None and not lineage & {name.lower() for name in accounts.allowed}:
        return f"is only for the accounts {', '.join(accounts.allowed)} (--account)"
    if lineage & {name.lower() for name in accounts.denied}:
        return f"is closed to the account {account}"
    return None


def _obstacles(partition: Partition, job: Job, site: Site, gpu_type: str) -> Iterator[Obstacle]:
    if partition.state in ("DRAIN", "INACTIVE"):
        yield Obstacle(f"takes no jobs now (its state is {partition.state})", is_checked=True)
    if not site.is_root and (partition.root_only or not _in_groups(partition, site)):
        yield Obstacle("is only for root" if partition.root_only else _for_groups(partition), is_checked=True)
    if reason := _closed_to_account(partition, job, site):
        yield Obstacle(reason, site.config.enforces_partitions)
    association, qos = site.association(job, partition), site.qos_name(job, partition)
    if not association and site.associations(job):
        account = job.account or site.accounting.default_account
        yield Obstacle(f"is not among those of the account {account}", is_checked=True)
    if association and association.qos and qos not in association.qos:
        allowed = ", ".join(association.qos)
        yield Obstacle(f"takes your jobs only with the QOS {allowed} (--qos), and not {qos}", is_checked=True)
    if qos and not partition.qos_access.admits(qos):
        allowed = f", only {', '.join(partition.qos_access.allowed)} (--qos)" if partition.qos_access.allowed else ""
        yield Obstacle(f"does not take the QOS {qos}{allowed}", site.config.enforces_partitions)
    yield from outside_limits(partition, job, site, gpu_type)


def obstacle(partition: Partition, job: Job, site: Site, gpu_type: str = "") -> Obstacle | None:
    """Puts together the rules by which the partition would not run the job, if there are any."""
    found = list(_obstacles(partition, job, site, gpu_type))
    reasons = dict.fromkeys(each.reason for each in found)
    return Obstacle("; ".join(reasons), all(each.is_checked for each in found)) if found else None


def only_when_named(partition: Partition, site: Site) -> str | None:
    """Says why a job should go to the partition only if the user names it."""
    # Slurm lets root in anywhere, but we go there only when asked to.
    if site.is_root and not _in_groups(partition, site):
        return _for_groups(partition)
    if partition.hidden and not partition.is_default:
        return "is hidden"
    if partition.needs_reservation and not site.reservation:
        return "needs a reservation"
    if partition.root_only:
        return "is only for root"
    here = {site.host, site.host.partition(".")[0]}
    if partition.submit_hosts and here.isdisjoint(hostlist.expand(partition.submit_hosts)):
        return f"takes jobs only from {partition.submit_hosts}"
    return None


def may_refuse_default_qos(partition: Partition, job: Job, site: Site) -> bool:
    """Whether the job's QOS cannot be seen, and the partition does not take the usual one."""
    return site.qos_name(job, partition) is None and not partition.qos_access.admits("normal")


def other_qos(partition: Partition, job: Job, site: Site) -> list[str]:
    """The user's other QOS that the partition takes, those most like their default first."""
    if job.qos or not site.config.has_database:
        return []
    association, usual = site.association(job, partition), site.qos_name(job, partition)
    # Where the user's own cannot be seen, sbatch refuses any that is not theirs.
    names = (association and association.qos) or map(str.lower, partition.qos_access.allowed or ())
    others = [
        name
        for name in names
        if name != usual
        and partition.qos_access.admits(name)
        and set(_PRIVILEGES).isdisjoint(site.qos(name).flags or ())
    ]
    return sorted(others, key=lambda name: abs(site.qos(name).priority - site.qos(usual).priority))
