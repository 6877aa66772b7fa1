"""Random models that are aimed at a few passes. A new family changes no other's seeds."""

from typing import NamedTuple

from tests.differential.blocks import block_subject
from tests.differential.chains import chain_subject
from tests.differential.constant_chains import constant_subject
from tests.differential.layers import layer_subject
from tests.differential.layouts import layout_subject
from tests.differential.quantizing import quantized_subject
from tests.differential.ranks import rank_subject
from tests.differential.size_arithmetic import size_subject

# Each makes a `Subject` from a seed.
FAMILIES = {
    "blocks": block_subject,
    "chains": chain_subject,
    "layers": layer_subject,
    "layouts": layout_subject,
    "constants": constant_subject,
    "quantized": quantized_subject,
    "ranks": rank_subject,
    "sizes": size_subject,
}


class Member(NamedTuple):
    """The source of one such model."""

    family: str
    seed: int

    def __str__(self):
        return f"--family {self.family} --first {self.seed} --graphs 1"

    def subject(self):
        return FAMILIES[self.family](self.seed)
