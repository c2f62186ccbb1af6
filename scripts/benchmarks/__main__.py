import argparse
import sys
from pathlib import Path

from benchmarks import collection, floors, interfaces, peers, recipes, remote, scale, variety

SUITES = (peers, remote, floors, variety, interfaces, collection, recipes, scale)

parser = argparse.ArgumentParser(prog="scripts/benchmark", description="The default is peers.")
suites = parser.add_subparsers(metavar="SUITE", required=True)
for suite in SUITES:
    options = suites.add_parser(suite.__name__.partition(".")[2], help=suite.__doc__)
    options.add_argument("--folder", type=Path, default=Path("benchmark-data"), help="for the data")
    options.add_argument("--seed", type=int, default=0)
    options.add_argument("--repeats", type=int, default=3)
    options.set_defaults(main=suite.main)
    if hasattr(suite, "add_arguments"):
        suite.add_arguments(options)

arguments = parser.parse_args(sys.argv[1:] or ["peers"])
arguments.folder.mkdir(parents=True, exist_ok=True)
arguments.main(arguments)
