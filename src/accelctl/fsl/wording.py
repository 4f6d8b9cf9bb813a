"""Puts accelctl's messages in terms of fsl_sub's flags."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from accelctl.model.errors import Error, Refused

_FLAGS = {
    "--on local": "`method: shell` in ~/.fsl_sub.yml",
    "--gpu 1": "-c cuda",
    "--gpu": "-c",
    "--time": "-T",
    "--mem": "-R",
    "--cpus": "-s",
    "--queue": "-q",
    "--name": "-N",
    "--after": "-j",
    "--array": "--array_native",
    "--account": "--project",
    "--env": "--export",
    "--native": "--extra",
    "--qos": "--extra=--qos=NAME",
    "--dry-run": "-v --nosubmit",
    "--spot": "naming it with -q",
    "--workload ml": "-c cuda_ml",
    "--retries": "requeueing",
    "--nodes": "`accelctl submit --nodes`",
    "--workdir": "cd",
}
_ANY_FLAG = re.compile(rf"(?<![\w=-])({'|'.join(_FLAGS)})(?![\w-])")


def with_own_flags(message: str) -> str:
    return _ANY_FLAG.sub(lambda found: _FLAGS[found[1]], message)


@contextmanager
def in_own_words() -> Iterator[None]:
    """Rewords the errors that pass through it, but not what a scheduler said."""
    try:
        yield
    except Error as error:
        quoted = error.said if isinstance(error, Refused) else "\0"
        error.args = (quoted.join(map(with_own_flags, str(error).split(quoted))),)
        raise
