"""accelctl gres generate"""

import argparse
import os

from accelctl.cli.terminal import print_json, printable, say, warn
from accelctl.gres.admin import discovery, generating, sites
from accelctl.gres.admin.generating import features_by_node
from accelctl.gres.generate import Options, generate
from accelctl.hardware import catalogue
from accelctl.model.errors import BadInput
from accelctl.settings import config

_MOST_SHARES = 1_000_000


def _share(args: argparse.Namespace) -> tuple[str, int] | None:
    share = next(((name, n) for name, n in (("mps", args.mps), ("shard", args.shards)) if n is not None), None)
    if share and not 1 <= share[1] <= _MOST_SHARES:
        raise BadInput(f"the number of shares for each GPU must be from 1 to {_MOST_SHARES:,}, not {share[1]}.")
    return share


def run(args: argparse.Namespace) -> int:
    if not args.files and not os.path.exists(discovery.DEFAULT_FILE):
        raise BadInput(
            f"there is no {discovery.DEFAULT_FILE} here. Name an inventory, or run `accelctl gres discover`."
        )
    inventory = discovery.read_files(args.files or [discovery.DEFAULT_FILE])
    version = sites.version_for(args.slurm_version, discovery.slurm_version_of(inventory))
    options = Options(version, args.mode, args.per_node, args.detector, _share(args))
    generated = generate(inventory, features_by_node(inventory, catalogue.load(config.load())), options)
    folder = args.output or generating.DEFAULT_FOLDER
    paths = generating.save_generated(generated, folder)
    if args.json:
        print_json(
            {"slurm_version": str(version), "directory": folder, "files": generated.files, "notes": generated.notes}
        )
    else:
        print("\n".join(map(printable, paths)))
    for note in generated.notes:
        warn(note)
    say(f"written for Slurm {version}. `accelctl gres apply {folder}` shows how the cluster's files would change")
    return 0
