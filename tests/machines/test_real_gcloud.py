"""The real gcloud drives the emulator through whole life cycles, and sees what accelctl sees."""

import json

import pytest

from tests.machines.bodies import plain

pytestmark = pytest.mark.slow
TPU_ZONE, VM_ZONE = "--zone=us-central2-b", "--zone=us-west1-b"


@pytest.fixture
def gcloud(cloud, user):
    return lambda line, **settings: cloud.gcloud(user, *line.split(), **settings)


def test_a_tpu(cloud, cli, gcloud):
    def both_see(state):
        theirs = json.loads(gcloud(f"compute tpus tpu-vm describe one {TPU_ZONE} --format=json").stdout)
        assert theirs == cli("tpu describe one --format=json").json and theirs["state"] == state

    gcloud(f"compute tpus tpu-vm create one {TPU_ZONE} --type=v4 --topology=2x2x1 --version=tpu-ubuntu2204-base")
    both_see("READY")
    assert cli("tpu ssh one --command='echo ours > note'").out == ""
    changes = len(cloud.changes)
    assert gcloud(f"compute tpus tpu-vm ssh one {TPU_ZONE} --command=cat<note").stdout == "ours\n"
    assert len(cloud.changes) == changes, "gcloud did not recognise the key that we published"
    gcloud(f"compute tpus tpu-vm stop one {TPU_ZONE}")
    assert cli("tpu list --json").json[0]["state"] == "STOPPED"
    gcloud(f"compute tpus tpu-vm start one {TPU_ZONE}")
    cli(f"tpu create two {TPU_ZONE} --accelerator-type=v6e-16 --spot")
    cloud.faults.page_size = 1
    listing = "list --format=value(name,acceleratorType,state) --filter=state=READY --zone=-"
    theirs = gcloud(f"compute tpus tpu-vm {listing}").stdout
    assert sorted(theirs.splitlines()) == cli("tpu", *listing.split()).out.splitlines() != []
    gcloud(f"compute tpus tpu-vm delete one {TPU_ZONE} --quiet")
    assert [each["name"] for each in cli("tpu list --json").json] == ["two"]


def test_a_queued_resource(cloud, cli, gcloud):
    cloud.faults.out_of_stock.add("us-central2-b")
    gcloud(
        f"compute tpus queued-resources create q {TPU_ZONE} --accelerator-type=v4-16 "
        "--runtime-version=tpu-ubuntu2204-base --node-count=2 --node-prefix=slice --spot"
    )
    assert cli("queued list --json").json[0]["state"] == "WAITING_FOR_RESOURCES"
    cloud.faults.out_of_stock.clear()
    assert cli("queued wait q --json").json["nodes"] == ["slice-0", "slice-1"]
    theirs = json.loads(gcloud(f"compute tpus queued-resources describe q {TPU_ZONE} --format=json").stdout)
    assert theirs == cli("queued describe q --format=json").json
    gcloud(f"compute tpus queued-resources reset q {TPU_ZONE}")
    assert [guest.boots for guest in cloud.guests.all] == [2] * 4
    gcloud(f"compute tpus queued-resources delete q {TPU_ZONE} --force --quiet")
    assert cli("queued list --json").json == cli("tpu list --json").json == []


def test_a_vm_and_a_firewall_rule(cloud, user, cli, gcloud):
    create = (
        f"create box {VM_ZONE} --machine-type=g2-standard-4 --maintenance-policy=TERMINATE --create-disk=size=1TB "
        "--create-disk=name=data,type=pd-ssd,auto-delete=no,mode=ro,description=sets "
        "--create-disk=boot=yes,device-name=root,image-family=debian-12,image-project=debian-cloud,size=50"
    )
    gcloud(f"compute instances {create}")
    disks = cloud.changes[0].body["disks"], cli(f"vm {create} --dry-run --json").json[0]["body"]["disks"]
    assert plain(json.loads(json.dumps(disks[0]).replace(cloud.url, "http://LOOPBACK"))) == plain(disks[1])
    theirs = json.loads(gcloud(f"compute instances describe box {VM_ZONE} --format=json").stdout)
    assert theirs == cli("vm describe box --format=json").json
    cli(f"vm create ours {VM_ZONE} --tpu=v6e-4 --labels=team=ml")
    gcloud(f"compute instances stop box {VM_ZONE}")
    table = "table(name,zone,status:label=NOW,labels.team,scheduling.onHostMaintenance,disks[0].diskSizeGb)"
    listing = ["list", f"--format={table}", "--filter=labels.team=ml OR NOT status:RUN"]
    assert cloud.gcloud(user, "compute", "instances", *listing).stdout == cli("vm", *listing).out
    gcloud(f"compute instances start box {VM_ZONE}")
    gcloud(f"compute instances delete box {VM_ZONE} --quiet")
    cli("vm delete ours --quiet")
    assert cli("vm list --json").json == []
    gcloud("compute firewall-rules create allow-ssh --allow=tcp:22")
    assert json.loads(gcloud("compute firewall-rules list --format=json").stdout) == cli("firewall list --json").json
    gcloud("compute firewall-rules delete allow-ssh --quiet")
    assert cli("firewall list --json").json == []


def test_gcloud_sees_a_stock_out_as_we_do(cloud, cli, gcloud):
    cloud.faults.out_of_stock.add("us-central2-b")
    flags = f"create one {TPU_ZONE} --accelerator-type=v4-8 --version=tpu-ubuntu2204-base"
    assert "no more capacity" in gcloud(f"compute tpus tpu-vm {flags}", code=1).stderr
    assert "no more capacity" in cli(f"tpu {flags}", code=1).err


def test_gclouds_own_login_and_configuration_serve_us(cloud, user, gcloud):
    robot = "robot@demo-project.iam.gserviceaccount.com"
    user.write("key.json", json.dumps(cloud.auth.service_account_key(robot)))
    for name in ("CLOUDSDK_AUTH_ACCESS_TOKEN_FILE", "CLOUDSDK_CORE_ACCOUNT", "CLOUDSDK_CORE_PROJECT"):
        del user.env[name]
    user.env["CLOUDSDK_AUTH_TOKEN_HOST"] = f"{cloud.url}/token"
    gcloud("config configurations create work")
    gcloud("auth activate-service-account --key-file=key.json --project=demo-project")
    cloud.tpu.add("one")
    assert [each["name"] for each in user.json("tpu list")] == ["one"]
    assert cloud.calls[-1].account == robot
