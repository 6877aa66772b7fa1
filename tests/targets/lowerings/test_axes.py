import pytest

from graphedit.targets.lowerings.movement.axes import axis_from_the_front
from tests.support import floats
from tests.targets.lowerings.support import Fixed, assert_lowers, one_node

INDICES = Fixed([[[2], [-3]]])


@pytest.mark.parametrize(
    ("operator", "operands", "settings"),
    [
        ("TopK", [[2]], {"outputs": 2, "largest": 0}),
        ("GatherElements", [INDICES], {}),
        ("ScatterElements", [INDICES, floats(1, 2, 1)], {"reduction": "add"}),
        ("Scatter", [INDICES, floats(1, 2, 1)], {"opset": 10}),
    ],
)
def test_an_axis_comes_to_count_from_the_front(operator, operands, settings):
    model, feeds = one_node(operator, floats(3, 4, 5), *operands, axis=-2, free=[2], **settings)
    g = assert_lowers(axis_from_the_front[operator], model, feeds, feeds | {"x0": floats(3, 4, 1)})
    assert [node.attrs["axis"] for node in g.find(operator)] == [1]
