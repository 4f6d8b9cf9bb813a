"""Has the runner started under Python 3.6."""

import sys

import pytest

from tests.beds.base import TOOLS, require

PYTHON = TOOLS / "python3.6/bin/python"


#: The client starts runners with the Python that it believes itself to be.
CLIENT = f"import sys; sys.executable = {str(PYTHON)!r}; from accelctl.cli.main import main; sys.exit(main())"


@pytest.fixture(autouse=True)
def _old_runner(user):
    require(PYTHON)
    user.program = [sys.executable, "-c", CLIENT]
    # Here Python 3.6 takes file names and arguments to be ASCII.
    user.env["LANG"] = "C"
