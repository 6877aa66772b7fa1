"""The models named on the command line."""


def parsed(parser, names):
    """The arguments, with `models` in the order of `names`, and all of them if none is named."""
    parser.add_argument("models", nargs="*", metavar="NAME", help=", ".join(names))
    arguments = parser.parse_intermixed_args()
    asked = arguments.models
    for name in asked:
        if name not in names:
            parser.error(f"there is no model {name!r}. Choose among {', '.join(names)}.")
    arguments.models = [name for name in names if name in asked or not asked]
    return arguments
