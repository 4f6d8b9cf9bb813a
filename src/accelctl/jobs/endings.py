"""How a job ended, in plain words. Pure."""

import re
from collections.abc import Sequence

from accelctl.model.finding import Finding
from accelctl.model.status import Status
from accelctl.runner.rundir import LEFT_QUEUE, ROOT_UNUSABLE

#: A pattern for the reason, a code and a fix. The first that matches holds.
_CAUSES = (
    (
        "time limit|deadline",
        "time-limit",
        "ask for more with --time, or save checkpoints and add --retries N --retry-on timeout",
    ),
    ("within max_wait", "no-capacity", "allow other places with --zones, or raise the setting max_wait"),
    (
        "last save failed",
        "not-saved",
        "`accelctl fetch` brings the save before; the setting save_grace gives more time",
    ),
    ("hung: ", "worker-hung", "submit it again"),
    ("its set-up failed on ", "setup-failed", None),
    ("its set-up failed|did not load|no module system", "setup-failed", "try the step in `accelctl shell`"),
    ("out of memory", "out-of-memory", "ask for more with --mem, or use less"),
    ("preempted|requeued it", "preempted", "--retries N starts it again by itself"),
    (
        "node failed|did not boot|lost touch|machine restarted",
        "node-failed",
        "submit it again; --retries N does so by itself",
    ),
    ("depends on", "parent-failed", None),
    (
        "command not found|cannot be run|#! line",
        "cannot-start",
        "check the program's name and PATH; --setup and --module can provide it",
    ),
    ("killed by SIGKILL", "signal", "if nobody killed it, the likeliest cause is a lack of memory: try a larger --mem"),
    ("killed by SIG(SEGV|BUS|ABRT|ILL|FPE)", "signal", "the program crashed; its last lines may say where"),
    ("(killed|stopped) by", "signal", None),
)


def explain(status: Status, last_lines: Sequence[str]) -> Finding:
    reason = status.reason or "no reason was recorded"
    if status.state == "succeeded":
        return Finding("succeeded", "info", f"{status.id} succeeded.")
    otherwise = ("cancelled" if status.state == "cancelled" else "failed", None)
    code, fix = next(((code, fix) for pattern, code, fix in _CAUSES if re.search(pattern, reason)), otherwise)
    if status.cause == ROOT_UNUSABLE:
        code, fix = status.cause, f"accelctl target check {status.target}"
    if status.cause == LEFT_QUEUE:
        fix = f"if nobody cancelled it, the nodes may not see its files: accelctl target check {status.target}"
    if code == "parent-failed" and (parent := re.search(r"depends on ([^\s,]+)", reason)):
        fix = f"accelctl why {parent[1]}"
    where = f" on {', '.join(status.hosts[:4])}" if status.hosts else ""
    message = f"{status.id} ended{where}: {reason}."
    return Finding(code, "info" if code == "cancelled" else "error", message, fix, evidence=tuple(last_lines))
