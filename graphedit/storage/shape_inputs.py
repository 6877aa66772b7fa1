"""The constants whose values shape inference reads. onnx and onnxruntime need those inline."""

from __future__ import annotations

from collections.abc import Iterator

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto

from graphedit.storage import wire
from graphedit.storage.blobs import Blob, blobs_in

_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
# By operator, in any version. onnxruntime's own Pad, Range and the like agree with these.
_READ_INPUTS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(["BlackmanWindow", "ConstantOfShape", "HammingWindow", "HannWindow"], (0,)),
    **dict.fromkeys(["AffineGrid", "CenterCropPad", "Expand", "ExpandDims", "Reshape"], (1,)),
    **dict.fromkeys(["Split", "SplitToSequence", "Squeeze", "Tile", "TopK", "Unpack"], (1,)),
    **dict.fromkeys(["Unsqueeze", "Upsample", *(f"Reduce{r}" for r in _REDUCTIONS.split())], (1,)),
    "Col2Im": (1, 2),
    "DFT": (1, 2),
    "MelWeightMatrix": (0, 1),
    "OneHot": (0, 1),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
    "STFT": (1, 3),
}
# onnxruntime's optimizer takes these out where they do nothing, and then infers again.
_REMOVABLE = ("Identity", "Cast", "CastLike", "Dropout")


def read_by_inference(model: ModelProto) -> set[Blob]:
    roots = [_Root(model.graph), *map(_Root, model.functions)]
    functions = {
        (proto.domain, proto.name, proto.overload): root
        for proto, root in zip(model.functions, roots[1:], strict=True)
    }
    # A function may be listed before or after its callers.
    while sum(root.trace(functions) for root in roots) and functions:
        pass
    return {blob for root in roots for blob in root.blobs()}


class _Root:
    """The main graph or a function, with its bodies. Names that two bodies share count as one."""

    def __init__(self, proto: GraphProto | FunctionProto) -> None:
        self.proto = proto
        self.nodes: list[NodeProto] = list(wire.messages_in(proto, "NodeProto"))
        self.inputs = proto.input if isinstance(proto, FunctionProto) else ()
        # The tensors that are read, and the attributes of the function that give some of them.
        self.tensors: set[str] = set()
        self.attributes: set[str] = set()
        self.found: list[Blob] = []

    def trace(self, functions: dict[tuple[str, str, str], _Root]) -> bool:
        """Follow each read upstream. Says whether that found more than before."""
        before = len(self.tensors) + len(self.attributes)
        self.found.clear()
        for node in reversed(self.nodes):
            indices = _READ_INPUTS.get(node.op_type, ())
            if functions and (callee := functions.get((node.domain, node.op_type, node.overload))):
                indices = tuple(i for i, name in enumerate(callee.inputs) if name in callee.tensors)
                self._take_attributes(node, callee.attributes)
            elif not indices and not self.tensors.isdisjoint(node.output):
                indices = (0,) if node.op_type in _REMOVABLE else ()
                if node.op_type == "Constant":
                    self._take_attributes(node, {"value"})
            if indices:
                self.tensors.update(n for i, n in enumerate(node.input) if n and i in indices)
        return len(self.tensors) + len(self.attributes) > before

    def _take_attributes(self, node: NodeProto, names: set[str]) -> None:
        for attribute in node.attribute:
            if attribute.name in names and attribute.ref_attr_name:
                self.attributes.add(attribute.ref_attr_name)
            elif attribute.name in names:
                self.found += blobs_in(attribute.t.raw_data)

    def blobs(self) -> Iterator[Blob]:
        yield from self.found
        for graph in wire.messages_in(self.proto, "GraphProto"):
            for weight in graph.initializer:
                if weight.name in self.tensors:
                    yield from blobs_in(weight.raw_data)
