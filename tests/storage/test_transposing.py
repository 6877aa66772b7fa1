import numpy as np
import pytest

from graphedit.storage import arrays
from graphedit.storage.transposing import transposed
from tests.support import floats


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32])
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (1, 0, 2)])
def test_any_range_of_a_transposed_weight_can_be_read(dtype, order):
    value = (floats(30, 70) * 20).astype(dtype)
    stored = arrays.to_weight(value)
    weight = transposed(stored.proto, value.dtype, (5, 6, 70), order, (2100, 1))
    expected = value.reshape(5, 6, 70).transpose(order).reshape(2100, 1)
    np.testing.assert_array_equal(arrays.to_array(weight.proto), expected)
    source, start = weight.blob.source, weight.blob.offset
    for offset, size in (0, 1), (33, 1000), (expected.nbytes - 7, 7):
        assert source.read(start + offset, size) == expected.tobytes()[offset : offset + size]
