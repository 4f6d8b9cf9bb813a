"""Unpacks cuDNN as NVIDIA offers it for download."""

import os
import re
import shutil
import tarfile
import zlib

from ..probe import libraries
from ..system import files


def _extract(archive: str, draft: str) -> None:
    # Only bare names are taken from the archive, so nothing in it can reach outside the folder.
    with tarfile.open(archive, "r|*") as members:
        for member in members:
            name = os.path.basename(member.name)
            part = "include" if re.fullmatch(r"cudnn\w*\.h", name) else "lib64"
            if part == "lib64" and not re.fullmatch(r"libcudnn\w*\.so[.\d]*", name):
                continue
            path = os.path.join(draft, part, name)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            files.remove(path)
            if member.issym() or member.islnk():
                os.symlink(os.path.basename(member.linkname), path)
            elif member.isfile():
                with open(path, "wb") as stream:
                    shutil.copyfileobj(members.extractfile(member), stream)  # type: ignore[arg-type]


def unpack(archive: str, folder: str) -> str:
    """cuDNN's version; empty if the archive is not a whole one of cuDNN for Linux."""
    if not os.path.isdir(folder):
        draft = f"{folder}.{os.urandom(4).hex()}"
        try:
            _extract(archive, draft)
            if not libraries.cudnn_version(draft + "/include") or not os.path.isdir(draft + "/lib64"):
                return ""
            os.rename(draft, folder)
        except (tarfile.TarError, EOFError, zlib.error):
            return ""
        except OSError:
            if not os.path.isdir(folder):
                raise
        finally:
            files.remove_tree(draft)
    return libraries.cudnn_version(folder + "/include")
