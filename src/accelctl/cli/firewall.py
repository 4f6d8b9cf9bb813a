"""accelctl firewall"""

import argparse

from accelctl.cli.machines import grammar
from accelctl.machines import options


def configure(parser: argparse.ArgumentParser) -> None:
    verbs = grammar.verbs_of(parser)
    create = grammar.add_verb(verbs, "create", "create a rule", "rules.create")
    create.add_argument("name", metavar="NAME", help="what to call it")
    grammar.add_options(create, options.FIREWALL)
    grammar.add_dry_run(create)
    grammar.add_listing(grammar.add_verb(verbs, "list", "list the rules", "rules.list_rules"))
    delete = grammar.add_verb(verbs, "delete", "delete rules", "rules.delete")
    delete.add_argument("names", metavar="NAME", nargs="+", help="one name or several")
    grammar.add_dry_run(delete)


def run(args: argparse.Namespace) -> int:
    return grammar.run(args)
