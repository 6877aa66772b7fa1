import pytest

from graphedit.targets.lowerings.elementwise import arithmetic, extremes
from tests.support import floats
from tests.targets.lowerings.support import assert_lowers, one_node


@pytest.mark.parametrize("opset", [9, 13, 21])
@pytest.mark.parametrize(
    "lowering", [arithmetic.neg_as_product, arithmetic.abs_as_max, extremes.relu_as_max], ids=repr
)
def test_a_lowering_of_one_operand_computes_the_same(lowering, opset):
    assert_lowers(lowering, *one_node(lowering.operators[0], floats(2, 3), opset=opset, free=[0]))
