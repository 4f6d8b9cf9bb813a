"""A real sshd on port 22 of each running guest, with its own host key and the accounts that Google's agent would make.

Each connection gets an `sshd -i`. nss_wrapper gives it a password file in which every account is this test's user.
"""

import glob
import os
import re
import selectors
import signal
import socket
import subprocess
import threading
from contextlib import suppress

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from accelctl.runner.system import processes
from tests.beds.base import SYSTEM_PATH, MissingBed, require
from tests.stand_ins.google.oslogin import posix_name
from tests.stand_ins.google.service import Service

_SETTINGS = """HostKey {folder}/host_key
AuthorizedKeysFile {folder}/keys/%u
StrictModes no
UsePAM no
PasswordAuthentication no
KbdInteractiveAuthentication no
PrintLastLog no
PrintMotd no
Subsystem sftp internal-sftp
SetEnv {environment}
"""


def _is_true(value):
    return (value or "").lower() == "true"


def require_sshd():
    require("sshd", "ssh", "scp", "ssh-keygen")
    if not (found := glob.glob("/usr/lib/*/libnss_wrapper.so")):
        raise MissingBed("libnss-wrapper is not installed; scripts/test installs what the tests need")
    if os.getuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    return found[0]


class Sshd(Service):
    name = "sshd"

    def __init__(self, emulator):
        super().__init__(emulator)
        self._wrapper = require_sshd()
        self._selector = selectors.DefaultSelector()
        self._listeners, self._sessions = {}, {}
        self._closed = False
        #: How many connections each guest refuses before it knows of any key, as if its agent were slow.
        self.slow_logins = 0
        self.publishes_host_keys = True
        threading.Thread(target=self._accept_forever, daemon=True).start()

    def connections(self, guest):
        """How many it has had."""
        return len(self._sessions.get(guest, []))

    def new_host_key(self, guest, publish=True):
        key, path = Ed25519PrivateKey.generate(), guest.folder / "host_key"
        path.touch(0o600)
        path.write_bytes(
            key.private_bytes(
                serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
            )
        )
        public = key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
        if publish:
            guest.attributes["hostkeys/ssh-ed25519"] = public.decode().split()[1]

    def guest_started(self, guest):
        if guest.boots == 1:
            self.new_host_key(guest, self.publishes_host_keys)
        addresses = filter(None, (guest.internal_ip, guest.external_ip))
        self._listeners[guest] = [socket.create_server((address, 22)) for address in addresses]
        for listener in self._listeners[guest]:
            listener.setblocking(False)
            self._selector.register(listener, selectors.EVENT_READ, guest)

    def guest_stopped(self, guest, cause):
        for listener in self._listeners.pop(guest, []):
            self._selector.unregister(listener)
            listener.close()
        self.drop_links(guest)

    def drop_links(self, guest):
        """Kills the sshd processes that we started for it, and their descendants."""
        sessions = [each for each in self._sessions.get(guest, []) if each.poll() is None]
        doomed = [each.pid for each in sessions]
        living = processes.living() if doomed else []
        for pid in doomed:
            doomed.extend(each.pid for each in living if each.parent == pid)
        for pid in doomed:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for session in sessions:
            session.wait()

    def close(self):
        self._closed = True

    def _accounts(self, guest):
        """Each user's keys."""
        project, own = self.emulator.compute_core.project_metadata, guest.metadata()
        if _is_true(own.get("enable-oslogin", project.get("enable-oslogin"))):
            return {posix_name(account): keys for account, keys in self.emulator.oslogin.keys.items()}
        shared = "" if _is_true(own.get("block-project-ssh-keys")) else project.get("ssh-keys", "")
        accounts = {}
        for user, key in re.findall(r"(?m)^([\w.-]+):(.+)$", f"{own.get('ssh-keys', '')}\n{shared}"):
            accounts.setdefault(user, []).append(key)
        return accounts

    def _serve(self, guest, connection):
        folder, ids = guest.folder, f"{os.getuid()}:{os.getgid()}"
        accounts = self._accounts(guest) if self.connections(guest) >= self.slow_logins else {}
        entries = [f"{user}:*:{ids}::{guest.home(user)}:/bin/sh\n" for user in accounts]
        environment = {"GUEST_HOSTNAME": guest.hostname, "GUEST_WORKER": guest.worker, **guest.environment}
        contents = {
            **{f"keys/{user}": "\n".join(keys) + "\n" for user, keys in accounts.items()},
            "passwd": "".join([*entries, "sshd:*:65534:65534::/run/sshd:/usr/sbin/nologin\n"]),
            "group": f"users:x:{os.getgid()}:\n",
            "sshd_config": _SETTINGS.format(
                folder=folder, environment=" ".join(f'"{name}={value}"' for name, value in environment.items())
            ),
        }
        (folder / "keys").mkdir(exist_ok=True)
        for name, text in contents.items():
            (folder / "draft").write_text(text)
            (folder / "draft").replace(folder / name)
        env = {"PATH": SYSTEM_PATH, "LD_PRELOAD": self._wrapper}
        env |= {"NSS_WRAPPER_PASSWD": f"{folder}/passwd", "NSS_WRAPPER_GROUP": f"{folder}/group"}
        command = ["/usr/sbin/sshd", "-i", "-f", folder / "sshd_config", "-E", folder / "sshd.log"]
        streams = {"stdin": connection, "stdout": connection, "stderr": subprocess.DEVNULL}
        self._sessions.setdefault(guest, []).append(
            subprocess.Popen(command, env=env, start_new_session=True, **streams)
        )

    def _accept_forever(self):
        with self._selector:
            while not self._closed:
                for key, _ in self._selector.select(0.2):
                    with self.emulator.lock, suppress(OSError), key.fileobj.accept()[0] as connection:
                        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                        self._serve(key.data, connection)
