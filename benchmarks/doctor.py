"""`accelctl doctor` against `python -c "import torch"`, in the same environment.

    python -m benchmarks.doctor [PYTHON]

PYTHON has torch; left out, it is that of `accelctl stack install torch`. The doctor is given a stand-in GPU, so that
it does all of its work.
"""

import os
import subprocess
import sys
import tempfile

from accelctl.runner.environments import store
from accelctl.settings import config
from benchmarks.measure import medians, report_ratio
from tests.stand_ins.nvml import A100, StandInGpus
from tests.user import ACCELCTL


def main(arguments):
    python = arguments[0] if arguments else store.installed(f"{config.load().state_dir}/stacks", "torch")
    if python is None:
        sys.exit("name a Python that has torch, or first run: accelctl stack install torch")
    with tempfile.TemporaryDirectory() as folder:
        env = {**os.environ, **StandInGpus(f"{folder}/gpus", [A100] * 4, driver="580.95.05").env}

        def doctor():
            done = subprocess.run([ACCELCTL, "doctor", "--python", python], env=env, capture_output=True, text=True)
            assert "A100" in done.stdout and "has torch" in done.stdout, done

        def import_torch():
            subprocess.run([python, "-c", "import torch"], env=env, check=True)

        return int(not report_ratio("doctor against import torch", *medians(doctor, import_torch, rounds=9), 0.5))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
