"""How many random cases a test draws."""

import os


def seeds(count):
    return range(count * int(os.environ.get("GRAPHEDIT_EFFORT", "1")))
