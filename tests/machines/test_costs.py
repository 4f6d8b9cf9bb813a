"""What machines made by hand have cost, and would cost."""

import pytest

from accelctl.google import finding
from accelctl.machines import costs, creating
from accelctl.settings.cloud import CloudSettings

DISK, ADDRESS = 0.000137, 0.005


@pytest.fixture
def hours(cloud):
    """Lets them pass on Google's clock, which costs go by."""
    return lambda count: cloud.clock.advance(count * 3600)


@pytest.mark.parametrize(
    ("kind", "flags", "running", "stopped"),
    [
        ("tpu", "--zone=us-central2-b --accelerator-type=v4-8", 4 * 3.22, 0),
        ("vm", "--zone=us-west1-b --machine-type=g2-standard-4 --boot-disk-size=500", 0.71 + ADDRESS, 500 * DISK),
    ],
)
def test_the_cost_is_that_since_the_last_start(cli, google, hours, kind, flags, running, stopped):
    def spending():
        (found,) = costs.spending_of(google, finding.list_resources(google, kind).resources, CloudSettings())
        return pytest.approx(tuple(found), abs=0.02)

    cli(f"{kind} create one {flags}")
    hours(2)
    cli(f"{kind} stop one")
    hours(10)
    assert spending() == (stopped, 2 * running + 12 * stopped)
    cli(f"{kind} start one")
    hours(1)
    assert spending() == (running + stopped, running + stopped)


def test_a_run_whose_end_google_has_forgotten_has_no_known_cost(cloud, google):
    cloud.tpu.add("one")["state"] = "STOPPED"
    assert costs.spending_of(google, finding.list_resources(google, "tpu").resources, CloudSettings()) == [(0, None)]


@pytest.mark.parametrize(
    ("kind", "options", "hourly"),
    [
        ("tpu", {"type": "v5e", "topology": "2x4", "spot": True}, 8 * 0.36),
        ("queued", {"accelerator_type": "v6e-16", "node_count": 2, "spot": True}, 32 * 0.67),
        ("queued", {"accelerator_type": "v6e-4", "flex_start": True}, 4 * 1.35),
        ("vm", {"gpu": "t4:2"}, 2 * 0.35 + 8 * 0.0475 + 100 * DISK + ADDRESS),
        ("vm", {"gpu": "a100:2", "spot": True}, 2 * 2.2 + 100 * DISK + ADDRESS),
        ("vm", {"tpu": "v5p-8"}, 4 * 4.2 + 100 * DISK + ADDRESS),
        ("vm", {"machine_type": "c4-standard-8"}, None),
    ],
)
def test_an_order_has_a_price_before_it_is_sent(as_user, google, kind, options, hourly):
    creation = creating.plan(google, kind, "one", {"zone": "us-east1-d", **options}, offline=True)
    assert costs.hourly_cost_of(creation, CloudSettings()) == pytest.approx(hourly)
