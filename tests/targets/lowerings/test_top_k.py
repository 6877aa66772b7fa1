import pytest

from graphedit.targets.lowerings.reductions.top_k import top_k_on_the_last_axis
from tests.support import floats
from tests.targets.lowerings.support import assert_lowers, one_node


@pytest.mark.parametrize(
    ("opset", "settings"),
    [
        (9, {"axis": 0, "k": 2}),
        (11, {"axis": -2, "largest": 0, "k": [2]}),
        (18, {"axis": 1, "k": [1]}),
    ],
)
def test_top_k_moves_to_the_last_axis(opset, settings):
    model, feeds = one_node("TopK", floats(3, 4, 5), opset=opset, outputs=2, free=[2], **settings)
    g = assert_lowers(top_k_on_the_last_axis, model, feeds, {"x0": floats(3, 4, 1)})
    assert [node.argument("axis") for node in g.find("TopK")] == [2]
