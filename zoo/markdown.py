"""Printing a table, a row at a time."""


def start(title, headings):
    print(f"\n### {title}\n")
    row(headings)
    row(["---"] * len(headings))


def row(cells):
    print(f"| {' | '.join(cells)} |", flush=True)
