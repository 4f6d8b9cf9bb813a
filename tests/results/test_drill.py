"""Random runs, edits, fetches, cleans and kills, after each of which nothing may be lost but by --force."""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from unittest import mock

import pytest

import accelctl
from accelctl.jobs.cleaning import clean
from accelctl.jobs.client import Client

NAMES = ("r.txt", "notes.txt", "out/a", "out/b", "ckpt/model.pt", "runs/9.pt")
OUTPUTS = ([], ["out"], ["r.txt", "ckpt"], ["."], ["*.txt"], ["**/*.pt"])


class Drill:
    """Every content is unique, and starts with the id of the job that made it, or with `user`."""

    def __init__(self, user, seed):
        self.user, self.random = user, random.Random(seed)
        self.journal = user.write(user.home / "journal", "")
        self.precious, self.counted, self.done = set(), 0, []

    def files_here(self):
        return [path for path in self.user.cwd.rglob("*") if path.is_file() and not path.is_symlink()]

    def existing(self):
        found = {path.read_text() for path in self.files_here() if not path.name.endswith(".part")}
        for job in self.jobs():
            for folder, _, names in os.walk(Client().store.get(job).workdir):
                for name in names:
                    with suppress(FileNotFoundError):
                        text = Path(folder, name).read_text()
                        found.update([text] if text.startswith(job + " ") else [])
        return found

    def jobs(self):
        return Client().store.ids()

    def some_job(self):
        return self.random.choice(self.jobs()[-6:])

    def note_made(self):
        lines = self.journal.read_text().split("\n")[:-1]
        self.precious.update(lines[self.counted :])
        self.counted = len(lines)

    def forgive(self):
        """After the user's own deed, or --force."""
        self.note_made()
        self.precious &= self.existing()

    def run(self):
        lines = ["mkdir -p out ckpt runs"]
        for name in self.random.sample(NAMES, self.random.randint(0, 3)):
            text = f"$ACCELCTL_JOB_ID {name}"
            whole = f'rm -f {name}; printf "{text}" >{name} && echo "{text}" >>{self.journal}'
            lines.append(whole if self.random.random() < 0.9 else f"rm -f {name}; : >{name}")
        lines.append(self.random.choice(["true", "true", "exit 3", "kill -9 $$", "ln -sf ../runs/9.pt out/best.pt"]))
        accelctl.submit(["sh", "-c", "; ".join(lines)], on="box", output=self.random.choice(OUTPUTS))

    def edit(self):
        text = f"user {len(self.done)}"
        self.user.write(self.random.choice(NAMES), text)
        self.forgive()
        self.precious.add(text)

    def delete(self):
        for path in self.random.sample(self.files_here(), min(len(self.files_here()), 2)):
            path.unlink()
        self.forgive()

    def _action(self):
        job = accelctl.get_job(self.some_job())
        to, path = self.random.choice([None, None, "elsewhere"]), self.random.choice([*NAMES, ".", "out/*"])
        return self.random.choice(
            [
                lambda: job.wait(60),
                lambda: job.fetch(to),
                lambda: job.fetch(to, paths=[path]),
                job.cancel,
                lambda: clean(Client(), [], None, False, False, self.jobs()),
            ]
        )

    def threads(self):
        def attempt(action):
            with suppress(accelctl.Error):  # another thread may have cleaned the job away
                action()

        actions = [self._action() for _ in range(self.random.randint(1, 3))]
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(attempt, actions))

    def killed_processes(self):
        commands = [("fetch", self.some_job(), "."), ("wait", self.some_job()), ("clean",)]
        started = [self.user.start(*words) for words in self.random.sample(commands, 2)]
        time.sleep(self.random.uniform(0.1, 0.7))
        for process in started:
            process.kill()
            assert "fault in accelctl" not in process.communicate()[1]

    def force(self):
        job = self.some_job()
        with suppress(accelctl.Error):
            if self.random.random() < 0.3:
                accelctl.get_job(job).fetch(force=True)
            else:
                clean(Client(), [self.jobs()[0]], None, True, False)
        self.forgive()

    def step(self):
        steps = {self.run: 5, self.edit: 3, self.delete: 1, self.threads: 8, self.killed_processes: 0.5, self.force: 2}
        (step,) = self.random.choices(list(steps), list(steps.values())) if self.jobs() else [self.run]
        self.done.append(step.__name__)
        step()
        self.note_made()
        assert self.precious - self.existing() == set(), self.done[-10:]


def drill(user, monkeypatch, seed, steps):
    user.configure('[targets.box]\nssh = "host1"\ncpus = 4\n')
    monkeypatch.chdir(user.cwd)
    with mock.patch.dict(os.environ, user.env, clear=True):
        model = Drill(user, seed)
        for _ in range(steps):
            model.step()
    assert model.counted and model.precious


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_nothing_is_lost(user, sshd, monkeypatch):
    drill(user, monkeypatch, 1, 120)


@pytest.mark.by_hand
@pytest.mark.timeout(900)
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(100, 150))
def test_nothing_is_lost_in_ten_thousand_steps(user, sshd, monkeypatch, seed):
    drill(user, monkeypatch, seed, 200)
