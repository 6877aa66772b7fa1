"""Operators that give the same elements, in the same order, another shape."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphedit.ops import axes, facts
from graphedit.ops.axes import Axes, Labels, Settings
from graphedit.ops.call import Call, Dims, UnknownError
from graphedit.ops.facts import Sizes
from graphedit.ops.registry import Kind, Operator, Trait, register
from graphedit.symbolic import (
    ContradictionError,
    Expr,
    Size,
    at_most,
    exact_quotient,
    minimum,
    product_of,
)


def reshaping(
    shape: Callable[[Call], Sizes],
    axes_rule: Callable[[Call], Axes] | None = None,
    sizes_input: int | None = None,
    traits: Trait = Trait.NONE,
) -> Operator:
    rule = axes_rule or (lambda call: _kept_axes(call, shape(call)))
    return Operator(
        Kind.MOVEMENT,
        Trait.MOVES_DATA | traits,
        shape,
        values=Call.values,
        axes=rule,
        sizes_input=sizes_input,
    )


def _reshaped(call: Call) -> Sizes:
    target, source = call.setting("shape", 1) or (), call.fact().dims
    known = None if source is None else call.shape()
    dims = [_target_size(call, known, target, axis) for axis in range(len(target))]
    gaps = [axis for axis, size in enumerate(dims) if size is None]
    if known is None:
        return tuple(dims)
    stated = [size for size in target if size is not None and size not in (0, -1)]
    if gaps and len(stated) == len(target):
        call.expect_equal(product_of(known), product_of(stated))
    if len(gaps) > 1:
        for axis in gaps:
            dims[axis] = _copying_if_zero(target[axis], known[axis : axis + 1])
        gaps = [axis for axis in gaps if dims[axis] is None]
    if len(gaps) > 1:
        return tuple(dims)
    count, rest = product_of(known), product_of(size for size in dims if size is not None)
    if not gaps:
        call.require_equal(count, rest)
        return tuple(dims)
    # A -1 beside a 0 cannot run. Any other gap follows from the rest only if that is not 0.
    if target[gaps[0]] == -1 or call.presume_positive(rest):
        dims[gaps[0]] = exact = exact_quotient(count, rest)
        if exact is None:
            call.require_equal(count % rest, 0)
            dims[gaps[0]] = count // rest
    return tuple(dims)


def _target_size(
    call: Call, source: Dims | None, target: Sequence[Size | None], axis: int
) -> Size | None:
    """What one entry of the target stands for. None if it is -1, or is not proved."""
    size = target[axis]
    if size is None or size == -1:
        return None
    if isinstance(size, int) and size < -1:
        raise ContradictionError(f"{size} is no size")
    if size not in (source or ()) and not at_most(0, size) and not call.presume_positive(size):
        return None  # It may come out as -1.
    if call.attrs.get("allowzero") or at_most(1, size):
        return size
    # A 0 copies the input's size at that axis, and a computed entry may come out as 0.
    if source is None:
        return size if size != 0 and call.presume_positive(size) else None
    if size == 0:
        return source[axis]
    if axis >= len(source) or _is_zero_with(source[axis], size):
        return size
    count, others = product_of(source), [*target[:axis], *target[axis + 1 :]]
    if not _is_zero_with(count, size):
        # With elements to copy a size from, a 0 gives a result that is not empty.
        is_open = -1 in others or facts.integers(others) is not None
        return size if not is_open and call.presume_positive(size) else None
    if call.presume_positive(size):
        return size
    # The input is empty then, so with a copied size the node runs only if another entry is 0.
    are_positive = all(other is not None and call.presume_positive(other) for other in others)
    return size if are_positive else None


def _copying_if_zero(size: Size | None, copied: Dims) -> Size | None:
    """An entry of the target, spelt so that it holds at 0 too."""
    if size is None or not copied or not at_most(0, size):
        return None
    return size + copied[0] * (1 - minimum(size, 1))


def _is_zero_with(size: Size, factor: Size) -> bool:
    """Whether `size` is 0 whenever `factor` is."""
    if isinstance(factor, Expr) and len(factor.terms) == 1:
        factor = factor // factor.terms[0][1]
    if size == factor or exact_quotient(size, factor) is not None:
        return True
    return at_most(minimum(size, 1), factor)


def _flattened(call: Call) -> Sizes:
    if call.fact().dims is None:
        return None, None
    shape, axis = call.shape(), call.attrs["axis"]
    call.axis(axis - (axis > 0), max(len(shape), 1))
    return product_of(shape[:axis]), product_of(shape[axis:])


def _kept_axes(call: Call, result: Sizes) -> Axes:
    """An axis survives if it has the same size, and as many elements before it, on both sides."""
    source = call.shape()
    starts = {(product_of(source[:axis]), size): axis for axis, size in enumerate(source)}
    own, before = [], list[Size]()
    for axis, size in enumerate(result):
        if size is None:
            raise UnknownError
        own.append(starts.pop((product_of(before), size), len(source) + axis))
        before.append(size)
    changed = frozenset(own).symmetric_difference(range(len(source)))
    inputs = (axes.labels(len(source)), None)[: len(call.inputs)]
    return Axes(inputs, (tuple(own),), changed, None)


def _squeezed_axes(call: Call) -> list[int]:
    if named := call.setting("axes", 1):
        return call.axes(named, call.rank())
    # An empty list squeezes nothing by the specification, and everything in onnxruntime.
    is_unsure = named is not None and 1 in call.shape()
    if is_unsure or not all(isinstance(size, int) or at_most(2, size) for size in call.shape()):
        raise UnknownError
    return [axis for axis, size in enumerate(call.shape()) if size == 1]


def _squeezed(call: Call) -> Sizes:
    gone = _squeezed_axes(call)
    for axis in gone:
        call.require_equal(call.shape()[axis], 1)
    return tuple(size for axis, size in enumerate(call.shape()) if axis not in gone)


def _squeeze_axes(call: Call) -> Axes:
    gone, own = _squeezed_axes(call), axes.labels(call.rank())

    def follow(source: Labels, _: Labels) -> Settings:
        return {"axes": sorted(axes.positions(gone, source))}

    result = tuple(label for label in own if label not in gone)
    inputs = (own, None)[: len(call.inputs)]
    # With no axes named, it takes any that comes to have size 1.
    worked_on = gone if call.setting("axes", 1) else own
    return Axes(inputs, (result,), frozenset(worked_on), follow if gone else None)


def _inserted(call: Call, kept: Sequence[Size], new: Callable[[int], Size]) -> Dims:
    """`kept`, with `new(axis)` at each axis that the node adds."""
    named = call.setting("axes", 1) or ()
    rank, rest = len(kept) + len(named), iter(kept)
    added = set(call.axes(named, rank))
    if len(added) < len(named):
        raise ContradictionError("an axis is named twice")
    return tuple(new(axis) if axis in added else next(rest) for axis in range(rank))


def _unsqueezed(call: Call) -> Sizes:
    if None in (named := call.setting("axes", 1) or ()):
        return (None,) * (call.rank() + len(named))
    return _inserted(call, call.shape(), lambda axis: 1)


def _unsqueeze_axes(call: Call) -> Axes:
    own = axes.labels(call.rank())
    result = tuple(call.numbers(_inserted(call, own, lambda axis: len(own) + axis)))
    added = [label for label in result if label not in own]

    def follow(_: Labels, moved: Labels) -> Settings:
        return {"axes": sorted(axes.positions(added, moved))}

    return Axes((own, None)[: len(call.inputs)], (result,), frozenset(added), follow)


register("Reshape", reshaping(_reshaped, sizes_input=1))
register("Flatten", reshaping(_flattened))
register("Squeeze", reshaping(_squeezed, _squeeze_axes))
register("Unsqueeze", reshaping(_unsqueezed, _unsqueeze_axes, traits=Trait.ADDS_AXES))
