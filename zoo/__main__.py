"""Export what is missing, and print the tables. Arguments choose among the models and tables."""

import sys
from argparse import ArgumentParser

from zoo import cache, catalog, tables
from zoo.arguments import parsed
from zoo.exploring import exploring
from zoo.fitting.table import fitting
from zoo.layout import layout
from zoo.optimizing.table import PEER_CHOICES, optimizing
from zoo.precision import precision
from zoo.quantized import quantized

SHOWN_FAULTS = 20
TABLES = {
    "sizes": tables.sizes,
    "fixing": tables.fixing,
    "fusions": tables.fusions,
    "layout": layout,
    "optimizing": optimizing,
    "fitting": fitting,
    "quantized": quantized,
    "precision": precision,
    "exploring": exploring,
}


def main():
    parser = ArgumentParser("python -m zoo")
    parser.add_argument("--table", action="append", choices=TABLES, help="repeat it for several")
    parser.add_argument(
        "--peers",
        choices=PEER_CHOICES,
        default="run",
        help="measure the other optimizers, reuse their last figures, or leave them out",
    )
    arguments = parsed(parser, (*catalog.EXPORTED, *catalog.DOWNLOADED))
    paths = {name: cache.fetch(name) for name in arguments.models}
    faults = []
    for name in dict.fromkeys(arguments.table or TABLES):
        options = {"peers": arguments.peers} if name == "optimizing" else {}
        faults += TABLES[name](paths, **options)
    if faults:
        sys.exit("\n".join([f"\nFaults: {len(faults):,}", *faults[:SHOWN_FAULTS]]))


if __name__ == "__main__":
    main()
