"""The models named on the command line."""

import argparse


def chosen(names, program):
    """In the order of `names`, and all of them if none is named."""
    parser = argparse.ArgumentParser(program)
    parser.add_argument("models", nargs="*", metavar="NAME", help=", ".join(names))
    asked = parser.parse_args().models
    for name in asked:
        if name not in names:
            parser.error(f"there is no model {name!r}. Choose among {', '.join(names)}.")
    return [name for name in names if name in asked or not asked]
