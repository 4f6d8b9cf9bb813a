"""`accelctl firewall`"""

import pytest


def test_a_whole_life(cloud, cli):
    cli("firewall create web --allow=tcp:80,tcp:8000-8100,icmp --source-ranges=10.0.0.0/8 --target-tags=web")
    cli("firewall create quiet --action=deny --rules=all --direction=egress --priority=0 --network=net1")
    assert [line.split() for line in cli("firewall list").out.splitlines()[1:]] == [
        ["quiet", "net1", "EGRESS", "0", "-", "all", "-", "all"],
        ["web", "default", "INGRESS", "1000", "tcp:80,tcp:8000-8100,icmp", "-", "10.0.0.0/8", "web"],
    ]
    assert "already a firewall rule" in cli("firewall create web --allow=udp", code=2).err
    assert "Did you mean web?" in cli("firewall delete quiet wbe --quiet", code=2).err
    cli("firewall delete web", code=2)
    assert len(cloud.networks.firewalls) == 2
    cloud.faults.lose_reply("firewalls.delete")
    cli("firewall delete web quiet", answer="y\n")
    assert not cloud.networks.firewalls


@pytest.mark.parametrize(
    ("flags", "is_open"),
    [
        ("--allow=tcp:22", True),
        ("--allow=tcp:22 --source-ranges=10.0.0.0/8,0.0.0.0/0", True),
        ("--allow=tcp:22 --source-ranges=0.0.0.0/1,128.0.0.0/1", True),
        ("--allow=tcp:22 --source-ranges=::/0", True),
        ("--allow=tcp:22 --target-tags=ssh", True),
        ("--allow=tcp:22 --source-ranges=35.235.240.0/20", False),
        ("--allow=tcp:22 --source-tags=bastion", False),
        ("--allow=tcp:22 --direction=OUT", False),
        ("--action=DENY --rules=tcp:22", False),
    ],
)
def test_a_rule_open_to_the_internet_gets_a_warning(cli, flags, is_open):
    assert ("opens tcp:22 to the whole internet" in cli(f"firewall create rule {flags}").err) == is_open


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("", "--allow=tcp:22"),
        ("--allow=ssh", "The protocols are"),
        ("--allow=tcp:22,80", "write tcp:80"),
        ("--allow=tcp:70000", "0 to 65535"),
        ("--allow=icmp:1", "only with tcp"),
        ("--allow=tcp:22 --source-ranges=10.0.0/8", "not an address range"),
        ("--allow=tcp:22 --source-ranges=", "would admit the whole internet"),
        ("--allow=tcp:22 --action=deny", "cannot be used together"),
    ],
)
def test_bad_input_is_refused_before_anything_is_sent(cloud, cli, flags, complaint):
    assert complaint in cli(f"firewall create rule {flags}", code=2).err
    assert not cloud.calls
