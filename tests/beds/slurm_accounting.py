"""A real Slurm cluster that enforces the limits in a real slurmdbd and MariaDB."""

import getpass
import re
import socket

from tests.beds.base import is_listening, require, until
from tests.beds.slurm import LAB_NODES, LAB_PARTITIONS, SlurmBed

_DBD_CONFIG = """AuthType=auth/munge
AuthInfo=socket={folder}/munge/socket
DbdHost={host}
DbdAddr=127.0.0.1
DbdPort={port}
SlurmUser={user}
LogFile={folder}/log/slurmdbd.log
PidFile={folder}/log/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StoragePort={database_port}
StorageUser=root
"""


class AccountingBed(SlurmBed):
    """`accounts` are lines for sacctmgr, which are run as it starts."""

    def __init__(self, accounts, nodes=LAB_NODES, partitions=LAB_PARTITIONS, **more):
        require("slurmdbd", "sacctmgr", "mariadbd", "mariadb-install-db")
        super().__init__(nodes, partitions, **more)
        self._accounts = accounts
        self._dbd_port, self._database_port = self.port + 48, self.port + 49
        storage = {
            "Type": "accounting_storage/slurmdbd",
            "Host": "127.0.0.1",
            "Port": self._dbd_port,
            "Pass": self.folder / "munge/socket",
            "TRES": "gres/gpu",
            "Enforce": "associations,limits,qos",
        }
        self._storage = [f"AccountingStorage{key}={value}" for key, value in storage.items()]
        with self.config.open("a") as config:
            config.writelines(f"{line}\n" for line in self._storage)

    def sibling(self, nodes, partitions):
        """Another cluster with the same database and munge key, to enter once this one runs."""
        other = SlurmBed(nodes, partitions, [line for line in self._storage if "Enforce" not in line])
        (other.folder / "munge/socket").symlink_to(self.folder / "munge/socket")
        return other

    def _start_database(self):
        data = self.folder / "database"
        options = ["--no-defaults", f"--datadir={data}", f"--user={getpass.getuser()}"]
        hasty = ["--innodb-flush-method=nosync", "--innodb-log-file-size=4M", "--debug-no-sync"]
        self.ask("mariadb-install-db", *options, *hasty, "--skip-test-db")
        # slurmdbd would make it after a failed login, and MariaDB 11.8's client library then allows it no columns.
        (data / "slurm_acct_db").mkdir()
        where = [f"--socket={data}/socket", f"--pid-file={data}/pid", f"--port={self._database_port}"]
        self.daemons.start(
            "mariadbd", ["mariadbd", *options, *hasty, *where, "--bind-address=127.0.0.1", "--skip-grant-tables"]
        )
        until(lambda: is_listening(self._database_port), "MariaDB")

    def _start_slurmdbd(self):
        config = self.folder / "slurmdbd.conf"
        config.touch(0o600)
        names = {"host": socket.gethostname().split(".")[0], "user": getpass.getuser(), "folder": self.folder}
        config.write_text(_DBD_CONFIG.format(port=self._dbd_port, database_port=self._database_port, **names))
        self.daemons.start("slurmdbd", ["slurmdbd", "-D"])
        until(lambda: is_listening(self._dbd_port), f"slurmdbd (see {self.folder}/log)")

    def start_controller(self):
        self._start_database()
        self._start_slurmdbd()
        # The controller does not start if a partition names a QOS that the database lacks.
        named = re.findall(r"(?i) (?:Allow)?QOS=(\S+)", self.config.read_text())
        if names := set(",".join(named).split(",")) - {"", "normal"}:
            self.ask("sacctmgr", "-i", "add", "qos", ",".join(names))
        super().start_controller()
        # The database learns of gres/gpu from the controller, and can send it changes once it has registered.
        until(
            lambda: str(self.port) in self.ask("sacctmgr", "-nP", "show", "cluster", "format=ControlPort"), "slurmdbd"
        )
        for line in self._accounts:
            self.ask("sacctmgr", "-i", *line.split())
