"""The way in that jobs share with the ssh commands."""

from accelctl.google import access, machines, sessions
from accelctl.transport.remote import RemoteHost


def test_a_worker_becomes_a_host_for_the_runner(cloud, google, as_user):
    pod = machines.of_node(cloud.tpu.add("pod", accelerator_type="v4-16"))
    (link,) = access.links_to(google, [(pod, [1])])
    sessions.await_login(link)
    host = RemoteHost(link.ssh, login_environment=False)
    assert host.root.startswith(str(cloud.tpu.workers("pod")[1].home("alice")))
    host.close()
