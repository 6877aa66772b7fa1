import numpy as np
import pytest

import graphedit as ge
from graphedit.targets.lowerings.elementwise import ranks
from tests.support import floats
from tests.targets.lowerings.support import Fixed, assert_lowers, lowered, one_node

BLOCK = floats(2, 1, 3, 4, 5)


@pytest.mark.parametrize(
    ("operator", "operands", "settings", "rank"),
    [
        ("Elu", [BLOCK], {"alpha": 0.3}, 1),
        ("Tanh", [floats(1, 1, 1, 1, 1, 1)], {}, 1),
        ("Max", [BLOCK, Fixed(np.float32(0.5)), floats(4, 1)], {}, 3),
        ("Sub", [floats(2, 1, 1, 4, 1), BLOCK], {}, 4),
        ("Where", [BLOCK > 0, floats(5), BLOCK], {}, 2),
    ],
)
def test_axes_that_broadcast_alike_are_joined(operator, operands, settings, rank):
    model, feeds = one_node(operator, *operands, **settings)
    g = assert_lowers(ranks.elementwise_at_a_lower_rank[operator], model, feeds)
    assert [node.output.ndim for node in g.find(operator)] == [rank]


def test_five_ways_to_broadcast_need_rank_5():
    model, _ = one_node("Add", floats(2, 2, 2, 2, 2), floats(2, 1, 2, 1, 2))
    with pytest.raises(ge.EditError, match="more than 4 different ways"):
        lowered(ranks.elementwise_at_a_lower_rank["Add"], model)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16])
@pytest.mark.parametrize("to", [np.float32, np.bool_, np.int64])
def test_a_narrow_integer_is_cast_through_int32(dtype, to):
    ends = np.array([np.iinfo(dtype).min, 0, 7, np.iinfo(dtype).max], dtype)
    assert_lowers(ranks.cast_through_int32, *one_node("Cast", ends, to=to))
