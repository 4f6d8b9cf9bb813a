"""Transfers, the ledger and saves, on the emulated Storage."""

import hashlib
import json
import os
import random
import subprocess
import time
from contextlib import suppress

import pytest

from accelctl.backends.google.bucket_logs import Logs
from accelctl.backends.google.bucket_staging import prune
from accelctl.backends.google.project import open_bucket
from accelctl.google import errors
from accelctl.runner.cloud import ledger, saves
from accelctl.runner.cloud.attempt import Shipper
from accelctl.runner.cloud.bucket import CHUNK, Writer
from accelctl.runner.cloud.ledger import Ledger
from accelctl.runner.cloud.saves import Lookout, being_written
from tests.stand_ins.google import faults


@pytest.fixture
def run(bare, user):
    bare.storage.add_bucket("b")
    return open_bucket(bare.client(user), "gs://b/me/runs/1")


@pytest.fixture
def saver(run, tmp_path):
    def make(number, rank=0):
        folder = tmp_path / f"{number}.{rank}"
        (folder / "out").mkdir(parents=True)
        made = saves.Saver(run, 0, rank, number, str(folder), ["out"], {})
        made.restore()
        return made, folder / "out"

    return make


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_an_upload_resumes_through_lost_replies_and_partly_kept_chunks(bare, run):
    data = random.Random(1).randbytes(2 * CHUNK + 12345)
    bare.storage.keeps_at_most = 5 << 20
    bare.faults.lose_reply("objects.resume", times=2, skip=1)
    bare.faults.refuse("objects.resume", faults.unavailable(), skip=3)
    writer = Writer(run, "big é?#")
    for at in range(0, len(data), 999_999):
        writer.write(data[at : at + 999_999])
    assert run.list() == []
    writer.close()
    assert hashlib.md5(b"".join(run.chunks("big é?#", len(data)))).digest() == hashlib.md5(data).digest()


def test_bytes_that_are_damaged_on_the_way_are_refused(bare, run):
    bare.faults.before("objects.insert", lambda call: setattr(call, "data", b"dat4"))
    with pytest.raises(errors.Invalid, match="MD5"):
        run.write("x", b"data")
    assert run.read("x") is None


def test_the_first_ending_stands_and_a_stale_view_cannot_end_a_later_attempt(bare, run):
    book, cut = Ledger(run), {"interrupted": {"state": "failed", "reason": "lost", "ended": 2}, "ran": 1}
    bare.faults.lose_reply("objects.insert")
    assert [book.claim(0, 1, {"started": 1, "by": each})["by"] for each in "ab"] == ["a", "a"]
    stale = book.history(0)
    book.close(0, stale, cut)
    book.claim(0, 2, {"started": 3})
    book.close(0, stale, {"state": "failed"})
    assert ledger.running(book.history(0)) == {"started": 3}
    for state in ("cancelled", "failed"):
        book.conclude(0, {"state": state, "reason": "why"})
    bare.faults.page_size = 1
    assert [each.get("state") for each in book.survey().histories[0]] == [None, "cancelled"]


def test_a_save_keeps_the_one_before_and_a_cut_off_save_changes_nothing(bare, run, saver):
    first, out = saver(1)
    for step in "123":
        (out / "state").write_text(step)
        first.save(())
        first.save(())
    assert (len(run.list("saves/")), sorted(bare.storage.matching("/saved/").values())) == (2, [b"2", b"3"])
    (out / "state").write_text("4")
    bare.faults.refuse("objects.insert", faults.denied("storage.objects.create"), skip=1)
    with pytest.raises(errors.PermissionDenied):
        first.save(())
    assert contents(saver(2)[1]) == {"state": "3"}


def test_a_file_that_is_being_written_or_changes_while_read_keeps_its_last_version(bare, saver):
    first, out = saver(1)
    for name in ("open", "moving"):
        (out / name).write_text("good")
    first.save(())
    (out / "moving").write_bytes(bytes(2 * CHUNK))
    bare.faults.after("objects.resume", lambda _: (out / "moving").write_bytes(b"x" * 2 * CHUNK))
    with open(out / "open", "w") as half, open(out / "new", "w") as new, open(out / "log", "a") as log:
        for stream in (half, new, log):
            print("half", end="", file=stream, flush=True)
        assert sorted(first.save(being_written())) == ["out/moving", "out/new", "out/open"]
    assert contents(saver(2)[1]) == {"open": "good", "moving": "good", "log": "half"}


def test_a_file_that_is_opened_during_a_save_keeps_its_last_version(bare, saver):
    first, out = saver(1)
    (out / "ckpt").write_text("good")
    first.save(())
    seen = being_written()
    with open(out / "ckpt", "w"):
        assert first.save(seen) == ["out/ckpt"]
    assert contents(saver(2)[1]) == {"ckpt": "good"}


def test_a_checkpoint_that_is_deleted_stays_until_its_successor_is_whole(saver):
    first, out = saver(1)
    (out / "step1").write_text("good")
    first.save(())
    (out / "step1").unlink()
    with open(out / "step2", "w") as half:
        for _ in range(3):
            print("x", end="", file=half, flush=True)
            first.save(being_written())
        assert contents(saver(2)[1]) == {"step1": "good"}
    first.save(being_written())
    assert contents(saver(3)[1]) == {"step2": "xxx"}


def test_a_log_that_is_always_open_keeps_no_deleted_file_and_nor_does_a_file_in_a_folders_place(saver):
    first, out = saver(1)
    (out / "was").mkdir()
    for name in ("was/folder", "lock"):
        (out / name).write_text("old")
    first.save(())
    with open(out / "log", "w"):
        (out / "was/folder").unlink(), (out / "was").rmdir(), (out / "was").write_text("file")
        for _ in range(5):
            first.save(being_written())
        (out / "lock").unlink()
        first.save(being_written())
    assert contents(saver(2)[1]) == {"was": "file"}


def test_a_file_whose_writer_died_stays_unfinished_for_a_while_and_one_that_was_closed_does_not(tmp_path):
    lookout, (closed, dropped) = Lookout(20), (str(tmp_path / name) for name in ("closed", "dropped"))
    with open(dropped, "w") as stream:
        writer = subprocess.Popen(["sleep", "170"], stdout=stream)
    with open(closed, "w"):
        lookout.look(0)
    seen = [lookout.unfinished & {closed, dropped}]
    writer.kill(), writer.wait()
    for now in (1, 20, 21):
        lookout.look(now)
        seen.append(lookout.unfinished & {closed, dropped})
    assert seen == [{closed, dropped}, {dropped}, {dropped}, set()]


@pytest.mark.parametrize("damaged", ["/saved/", "/saves/"])
def test_a_damaged_generation_gives_way_to_the_one_before(bare, saver, damaged):
    first, out = saver(1)
    (out / "state").write_text("old")
    os.utime(out / "state", (5, 5))
    first.save(())
    before = bare.storage.matching(damaged)
    for name in ("state", "more"):
        (out / name).write_text("new")
    first.save(())
    (newest,) = bare.storage.matching(damaged).keys() - before.keys()
    bare.storage.put("b", newest, b"bad")
    restored = saver(2)[1]
    assert (contents(restored), (restored / "state").stat().st_mtime) == ({"state": "old"}, 5)


def test_a_manifest_from_a_newer_version_is_not_passed_over(bare, saver):
    bare.storage.put("b", "me/runs/1/saves/0.0.1.1.json", json.dumps({"version": 2}).encode())
    with pytest.raises(OSError, match="newer accelctl"):
        saver(2)


def test_a_worker_never_keeps_a_stale_copy_of_the_first_ones_checkpoint(saver):
    for number in (1, 2):
        (leader, there), (other, here) = saver(number), saver(number, rank=1)
        (there / "ckpt").write_text(str(number))
        (here / "shard").write_text(str(number))
        leader.save(()), other.save(())
    assert contents(saver(3, rank=1)[1]) == {"ckpt": "2", "shard": "2"}


def test_logs_arrive_once_in_order_and_in_whole_lines_whatever_is_lost(bare, run, tmp_path, monkeypatch):
    chance, now = random.Random(2), [100.0]
    monkeypatch.setattr("accelctl.runner.cloud.attempt.time", type("Clock", (), {"monotonic": lambda: now[0]}))
    texts = [
        b"".join(b"%d %d %s\n" % (rank, line, b"x" * chance.randrange(9000)) for line in range(150)) for rank in (0, 1)
    ]
    shippers = [Shipper(run, f"logs/0.out.1.{rank}", str(tmp_path / str(rank)), True) for rank in (0, 1)]
    reader, got, written = Logs(run), b"", [0, 0]
    while min(written[rank] - len(texts[rank]) for rank in (0, 1)) < 0:
        rank, now[0] = chance.randrange(2), now[0] + chance.choice([0.1, 2])
        written[rank] += chance.randrange(40000)
        (tmp_path / str(rank)).write_bytes(texts[rank][: written[rank]])
        if chance.random() < 0.3:
            bare.faults.after("objects.insert", _refuse)
        with suppress(errors.PermissionDenied):  # it was stored, and the shipper does not know
            shippers[rank].ship()
        bare.faults.clear()
        got += reader.read(run.url, [(0, "out", len(got))])[0].encode("latin-1")
    for shipper in shippers:
        shipper.ship(is_last=True)
    got += reader.read(run.url, [(0, "out", len(got))])[0].encode("latin-1")
    assert [
        b"".join(line for line in got.splitlines(True) if line.startswith(b"%d " % rank)) for rank in (0, 1)
    ] == texts


def _refuse(_call):
    raise faults.denied("storage.objects.create")


def test_pruning_takes_only_old_contents_that_no_job_needs_and_old_strays(bare, run):
    root = run.at("gs://b/me")
    kept = ["contents/a", "contents/a.1", "runs/1/spec.json", "runs/1/tree.json"]
    for name in (*kept, "contents/b", "contents/b.2", "runs/2/state/job.stop"):
        bare.storage.put("b", f"me/{name}", b'{"places": {"1": "contents/a"}}')["updated"] = "2020-01-01T00:00:00Z"
    for name in (new := ["contents/c", "runs/3/code.pack"]):
        root.write(name, b"")
    prune(root, time.time())
    assert [each.name for each in root.list()] == sorted(kept + new)


def test_a_sent_checkpoint_that_the_job_deleted_does_not_come_back(run, tmp_path):
    def machine(number):
        folder = tmp_path / f"attempt{number}"
        (folder / "out/step-100").mkdir(parents=True)
        (folder / "out/step-100/weights").write_text("old")
        return folder, saves.Saver(run, 0, 0, number, str(folder), ["out"], {})

    folder, saver = machine(1)
    (folder / "out/step-100").rename(folder / "out/step-900")
    os.utime(folder / "out/step-900", (900, 900))
    saver.save(())
    for number in (2, 3):
        folder, saver = machine(number)
        saver.restore()
        assert [(path.name, path.stat().st_mtime) for path in (folder / "out").iterdir()] == [("step-900", 900)]
        (folder / "out/step-900/weights").write_text(str(number))
        saver.save(())
