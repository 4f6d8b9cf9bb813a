"""Someone at a terminal, with a home of their own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pexpect

from tests.beds.base import SYSTEM_PATH, until
from tests.stand_ins.nvml import StandInGpus

BIN = Path(sys.executable).parent
ACCELCTL = str(BIN / "accelctl")


class Terminal(pexpect.spawn):
    def exit_code(self):
        self.expect(pexpect.EOF)
        return self.wait()

    def hang_up(self):
        """As when the window is closed: the kernel sends SIGHUP, and nothing else is done to the program."""
        self.ptyproc.fileobj.close()
        until(lambda: not self.isalive(), "the program to notice that its terminal has gone")


class User:
    """Root may give a `uid`, to have accelctl run as someone else."""

    def __init__(self, home, uid=None, **env):
        self.home = Path(home)
        self.cwd = self.home / "work"
        self.cwd.mkdir(parents=True)
        self._identity = {} if uid is None else {"user": uid, "group": uid, "extra_groups": []}
        if uid is not None:
            for folder in (self.home, self.cwd):
                os.chown(folder, uid, uid)
        #: What this user types to start accelctl.
        self.program = [ACCELCTL]
        self.state = self.home / ".local/state/accelctl"
        self.env = {"HOME": str(self.home), "PATH": f"{self.home}/bin:{BIN}:{SYSTEM_PATH}", "LANG": "C.UTF-8", **env}

    def start(self, *arguments, env=None, **settings):
        settings = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **settings}
        return subprocess.Popen(
            [*self.program, *map(str, arguments)],
            env={**self.env, **(env or {})},
            **{"cwd": self.cwd, "encoding": "utf-8", "errors": "surrogateescape", **self._identity, **settings},
        )

    def spawn(self, *arguments, env=None):
        """Starts accelctl on a terminal. Use it as a context manager."""
        env = {**self.env, "TERM": "xterm", **(env or {})}
        uid = self._identity.get("user")
        becoming = () if uid is None else ("setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups")
        program, *words = map(str, (*becoming, *self.program, *arguments))
        return Terminal(program, words, cwd=self.cwd, env=env, encoding="utf-8", timeout=60)

    def run(self, *arguments, code=0, **settings):
        """Runs accelctl, and checks its exit code unless that is None."""
        process = self.start(*arguments, **settings)
        try:
            out, err = process.communicate(timeout=150)
        finally:
            process.kill()
        assert code in (None, process.returncode), f"exit code {process.returncode}\n{out}\n{err}"
        assert "fault in accelctl" not in (err or ""), err
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def json(self, command, *arguments, **settings):
        """`command` may be several words."""
        return json.loads(self.run(*command.split(), "--json", *arguments, **settings).stdout)

    def submit(self, *arguments, **settings):
        return self.run("submit", *arguments, **settings).stdout.strip()

    def show(self, job):
        return self.json("show", job)

    def wait(self, job):
        return self.json("wait", job, code=None)[0]

    def until_state(self, job, state):
        return until(lambda: (status := self.show(job))["state"] == state and status, f"{job} to be {state}")

    def write(self, name, text, executable=False):
        path = self.cwd / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        path.chmod(0o755 if executable else 0o644)
        return path

    def until_written(self, name):
        path = self.cwd / name
        return until(lambda: path.exists() and path.read_text().strip(), f"a job to write {name}")

    def put_on_path(self, name, script):
        return self.write(self.home / "bin" / name, f"#!/bin/sh\n{script}\n", executable=True)

    def configure(self, text):
        return self.write(self.home / ".config/accelctl/config.toml", text)

    def give_gpus(self, *gpus, **driver):
        stand_in = StandInGpus(self.home / "gpus", gpus, **driver)
        self.env.update(stand_in.env)
        return stand_in

    def end_jobs(self):
        live = self.state / "live"
        if live.is_dir() and os.listdir(live):
            (self.home / ".config/accelctl/config.toml").unlink(missing_ok=True)
            self.run("cancel", *os.listdir(live), code=None)
