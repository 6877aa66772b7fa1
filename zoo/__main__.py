"""Export what is missing, and print the tables. Arguments choose among the models."""

import sys

from zoo import cache, catalog
from zoo.arguments import chosen
from zoo.tables import TABLES

SHOWN_FAULTS = 20

if __name__ == "__main__":
    names = chosen((*catalog.EXPORTED, *catalog.DOWNLOADED), "python -m zoo")
    paths = {name: cache.fetch(name) for name in names}
    faults = [fault for table in TABLES for fault in table(paths)]
    if faults:
        sys.exit("\n".join([f"\nFaults: {len(faults):,}", *faults[:SHOWN_FAULTS]]))
