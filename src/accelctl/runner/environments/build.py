"""Builds an environment with uv, as a process of its own that holds the request's lock.

An environment is built where it will stay, since its scripts name their own path. It counts only once the link
`current` names it, so whatever stops a build, those that were finished before stay as they were. An upgrade leaves that
link to the client, which verifies the environment first.
"""

import glob
import os
import re
import shlex
import subprocess
import sys
import time
from typing import Dict, List, Optional

from ..probe.reading import text_of
from ..system import commands, files
from ..system.files import Json
from . import store
from .events import tell

_PIP_CONFIGS = ("~/.config/pip/pip.conf", "~/.pip/pip.conf", "/etc/pip.conf")
_UV_CONFIGS = ("~/.config/uv/uv.toml", "/etc/uv/uv.toml")
#: Opens the pins of a build's `fallback`.
_FROM_PYPI = b"# From PyPI alone\n"


class Failed(Exception):
    """Its arguments are the name of the step, and the end of what the tool said."""


def _site_index() -> Optional[str]:
    """Sites often set a mirror for pip alone, and uv does not read pip's settings."""
    has_own = any(name in os.environ for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_CONFIG_FILE", "UV_NO_INDEX"))
    if has_own or any("index" in text_of(os.path.expanduser(path)) for path in _UV_CONFIGS):
        return None
    settings = "\n".join(text_of(os.path.expanduser(path)) for path in _PIP_CONFIGS)
    return os.environ.get("PIP_INDEX_URL") or next(iter(re.findall(r"(?m)^index[-_]url *[=:] *(\S+)", settings)), None)


class _Builder:
    def __init__(self, details: Json, lock: int) -> None:
        self._details, self._lock, self._folder = details, lock, details["folder"]
        # What the caller has active must not leak into the environment.
        changes: Dict[str, Optional[str]] = dict.fromkeys(
            (
                "VIRTUAL_ENV",
                "CONDA_PREFIX",
                "PYTHONPATH",
                "PYTHONHOME",
                "UV_PYTHON",
                "UV_TORCH_BACKEND",
                "UV_SYSTEM_PYTHON",
            )
        )
        changes["NO_COLOR"] = "1"
        changes["UV_PYTHON_INSTALL_DIR"] = os.environ.get("UV_PYTHON_INSTALL_DIR") or details["pythons"]
        index = _site_index()
        self._env = commands.environment(dict(changes, UV_DEFAULT_INDEX=index) if index else changes)

    def _run(self, step: str, command: List[str], cwd: Optional[str] = None) -> None:
        tell(step=step)
        # uv gets the lock, so that nobody takes the folder while it writes there. Bazel's server would never let go.
        kept = [self._lock] if command[0] == self._details["uv"] else []
        tool = subprocess.Popen(
            command,
            cwd=cwd or self._folder,
            env=self._env,
            pass_fds=kept,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        said = b""
        for line in tool.stderr or ():
            said = said[-8000:] + line
            sys.stdout.buffer.write(line)
            sys.stdout.flush()
        if tool.wait():
            raise Failed(step, said.decode("utf-8", "replace"))

    def _uv(self, step: str, *arguments: str) -> None:
        self._run(step, [self._details["uv"], *arguments])

    def _pip(self, step: str, verb: str, prefix: str, *arguments: str) -> None:
        variant = ["--torch-backend", self._details["variant"]] if self._details["variant"] else []
        self._uv(step, "pip", verb, "--python", prefix + "/bin/python", *variant, *arguments)

    def _venv(self, prefix: str) -> None:
        self._uv(
            "python",
            "venv",
            "--no-project",
            "--python",
            self._details["python"],
            "--prompt",
            self._details["name"],
            prefix,
        )

    def _built_wheel(self) -> str:
        source, folder = self._details["source"], self._folder + "/source"
        if not os.path.exists(folder + "/built"):
            files.make_private_folder(folder)
            files.write_bytes(folder + "/build.sh", os.fsencode(source["script"]))
            files.remove_tree(folder + "/tools")
            self._venv(folder + "/tools")
            self._pip("tools", "install", folder + "/tools", *source["requirements"])
            self._run("compile", ["/bin/sh", folder + "/build.sh", folder + "/tools/bin/python"], folder)
        wheels: List[str] = glob.glob(glob.escape(folder) + "/wheels/*.whl")
        if not wheels:
            print(f"the build left no wheel in {folder}/wheels")
            raise Failed("compile", "")
        files.write_bytes(folder + "/built", b"")
        return max(wheels, key=os.path.getmtime)

    def _resolved(self, prefix: str) -> bytes:
        wanted, result = list(self._details["requirements"]), os.path.join(prefix, store.PINS)
        if self._details["source"]:
            from urllib.parse import quote

            wanted[0] = "{} @ file://{}".format(wanted[0].partition("==")[0], quote(self._built_wheel()))
        files.write_bytes(prefix + "/requirements.in", os.fsencode("\n".join([*wanted, ""])))
        files.write_bytes(prefix + "/constraints.in", os.fsencode("\n".join([*self._details["constraints"], ""])))
        flags = ["--quiet", "--no-header", "--no-annotate", "--constraints", prefix + "/constraints.in"]
        self._pip("resolve", "compile", prefix, *flags, "--output-file", result, prefix + "/requirements.in")
        return files.read_bytes(result) or b""

    def _pinned(self, prefix: str) -> bytes:
        """Every package's exact version: those of the last build, unless new ones are asked for.

        Many sites mirror PyPI and reach nothing else. The build's `fallback` is what PyPI alone can give.
        """
        pins = None if self._details["upgrade"] else files.read_bytes(os.path.join(self._folder, store.PINS))
        fallback = self._details["fallback"]
        try:
            if pins is None or not pins.startswith(_FROM_PYPI):
                return pins or self._resolved(prefix)
        except Failed as failure:
            if not fallback or not re.search(r"Failed to fetch: \W?https://download.pytorch.org", failure.args[1]):
                raise
        self._details = dict(self._details, **(fallback or {}))
        return pins or _FROM_PYPI + self._resolved(prefix)

    def _finish(self, prefix: str) -> Json:
        packages = glob.glob(glob.escape(prefix) + "/lib/python*/site-packages")[0]
        wheels = sorted(glob.glob(glob.escape(packages) + "/nvidia/*/lib"))
        toolkit, cudnn = self._details["toolkit"], self._details["cudnn"]
        system = [cudnn + "/lib64"] if cudnn else []
        system += [toolkit + part for part in ("/lib64", "/extras/CUPTI/lib64")] if toolkit else []
        compilers = glob.glob(glob.escape(packages) + "/nvidia/cuda_nvcc") + ([toolkit] if toolkit else [])
        variables = {"CUDA_HOME": toolkit} if toolkit else {}
        if self._details["name"] == "tensorflow" and os.path.isdir(packages + "/tensorflow"):
            _link_for_tensorflow(wheels + system, packages + "/tensorflow", compilers, prefix)
        if compilers and self._details["name"] != "torch":
            variables["CUDA_DIR"] = compilers[0]
        record = {"format": store.FORMAT, "prefix": prefix, "plan": self._details["plan"], "built": time.time()}
        # With its own libraries first, no module that a site loads can shadow them.
        record.update(library_path=wheels + system, variables=variables, toolkit=toolkit)
        with open(prefix + "/bin/activate", "ab") as script:
            script.write(os.fsencode(_activation(record)))
        files.write_bytes(os.path.join(prefix, store.USED), b"", durable=False)
        files.write_json(os.path.join(prefix, store.RECORD), record)
        return record

    def build(self, before: Optional[Json]) -> Json:
        for name in files.names_in(self._folder):
            if name.startswith("env-") and not os.path.exists(os.path.join(self._folder, name, store.RECORD)):
                files.remove_tree(os.path.join(self._folder, name))
        prefix = f"{self._folder}/env-{os.urandom(4).hex()}"
        try:
            self._venv(prefix)
            pins = self._pinned(prefix)
            files.write_bytes(os.path.join(prefix, store.PINS), pins)
            if before and pins == files.read_bytes(os.path.join(before["prefix"], store.PINS)):
                files.remove_tree(prefix)
                return before
            # An index's address may hold a password, so it is neither among the pins nor on a command line.
            indexes = [line for line in self._details["requirements"] if line.startswith("-")]
            files.write_bytes(prefix + "/requirements.in", os.fsencode("\n".join([*indexes, ""])) + pins)
            self._pip("install", "install", prefix, "--no-deps", "--requirements", prefix + "/requirements.in")
            files.remove(prefix + "/requirements.in")
            record = self._finish(prefix)
        except BaseException:
            files.remove_tree(prefix)
            raise
        if not self._details["upgrade"]:
            store.make_current(prefix)
        return record


def _link_for_tensorflow(folders: List[str], package: str, compilers: List[str], prefix: str) -> None:
    """Some releases look only beside themselves for libraries, and only on PATH for ptxas."""
    links = [(path, package) for folder in folders for path in glob.glob(glob.escape(folder) + "/lib[cn][uvc]*.so.*")]
    links += [(folder + "/bin/ptxas", prefix + "/bin") for folder in compilers]
    for path, folder in links:
        link = os.path.join(folder, os.path.basename(path))
        if os.path.exists(path) and not os.path.lexists(link):
            os.symlink(path, link)


def _activation(record: Json) -> str:
    """More lines for bin/activate, which note the use and set the variables. `deactivate` unsets them."""
    values = {name: shlex.quote(value) for name, value in record["variables"].items()}
    if record["library_path"]:
        values["LD_LIBRARY_PATH"] = (
            shlex.quote(":".join(record["library_path"])) + '"${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"'
        )
    used = f'{{ true >|"$VIRTUAL_ENV/{store.USED}"; }} 2>/dev/null || true'
    if not values:
        return f"\n{used}\n"
    lines = [f'_ACCELCTL_OLD_{name}="${{{name}-}}"; export {name}={value}' for name, value in values.items()]
    undo = [f'    {name}="$_ACCELCTL_OLD_{name}"; [ -n "${name}" ] || unset {name}' for name in values]
    lines += [
        'if _accelctl_deactivate="$(typeset -f deactivate 2>/dev/null)"; then',
        '    eval "_accelctl_$_accelctl_deactivate"',
        "    deactivate() {",
        *("    " + line for line in undo),
        '        _accelctl_deactivate "$@"',
        "    }",
        "fi",
    ]
    return "\n".join(["", used, *lines, ""])


def build(details: Json) -> Json:
    """Returns the record of the environment, which is built unless someone else has built it."""
    files.make_private_folder(details["folder"])
    path = details["folder"] + "/lock"
    lock = files.try_lock(path, os.O_RDWR | os.O_CREAT)
    if lock is None:
        tell(step="wait")
    while lock is None:
        time.sleep(0.2)
        lock = files.try_lock(path, os.O_RDWR | os.O_CREAT)
    try:
        before = store.ready(details["folder"])
        return before if before and not details["upgrade"] else _Builder(details, lock).build(before)
    finally:
        os.close(lock)
