"""`python -m tests.lowest` pins each dependency to its lower bound in pyproject.toml."""

import tomllib
from pathlib import Path


def bounds():
    text = (Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8")
    return dict(entry.split(">=") for entry in tomllib.loads(text)["project"]["dependencies"])


if __name__ == "__main__":
    print(*(f"{name}=={version}" for name, version in bounds().items()))
