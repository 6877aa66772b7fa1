"""onnxsim, with its result checked and merged into the open graph."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnx import ModelProto, defs

from graphedit.core.check import dump, ir_version
from graphedit.core.infer import declarations
from graphedit.core.ir import constants, order, reading, scopes, weight_counts
from graphedit.core.ir.state import Port
from graphedit.core.mutate import header, primitives, wiring
from graphedit.core.mutate.editing import edit
from graphedit.core.mutate.reconcile import reconcile
from graphedit.edits import model_parts
from graphedit.edits.files import require_model
from graphedit.errors import EditError
from graphedit.ops.registry import NEWEST_OPSET
from graphedit.progress import progress
from graphedit.runtime.session import THROUGH_FILES
from graphedit.storage import wire
from graphedit.storage.arrays import byte_size
from graphedit.storage.read import read
from graphedit.storage.skeleton import Skeleton
from graphedit.storage.sources import scratch_folder
from graphedit.storage.write import write
from graphedit.transforms import growth
from graphedit.transforms.shield import Shield
from graphedit.verify.confirming import confirm
from graphedit.verify.pairing import ManyFeeds

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.tensor import Tensor

_LARGEST_WHOLE = 512 << 20
_LARGE_WEIGHT = 256 << 10
# Gemm folds the batch into the rows, which undoes the layout that accelerators want.
_KEEP_MATMULS = ["fuse_matmul_add_bias_into_gemm", "fuse_matmul_add_bias_into_gemm_batched"]
# onnxsim's own drops the domains of the branch's nodes, and may crash the process.
_INLINE_IFS = "eliminate_if_with_const_cond"


def simplify(graph: Graph, *, feeds: ManyFeeds = None, **options: Any) -> Graph:
    """Run onnxsim with these `options`, and compare the outputs as `verify` does.

    If they differ, it raises `VerificationError` and the graph stays as it was. If the model
    cannot run, it gives a `VerificationWarning`. Handles of what survives stay valid.

    Unless `options` say otherwise, MatMuls stay MatMuls (`skipped_optimizers`), inputs with a
    default can still be fed (`mutable_initializer`), and the weights grow by about 1 MiB at most
    (`tensor_size_threshold`). `target_opset_version` works as `convert_opset` does. In a model
    past 512 MiB, large weights are left as they are.

    >>> g = ge.example()
    >>> _ = g.node("Relu_0").insert_after("Identity")
    >>> len(g.simplify().find("Identity"))
    0
    """
    with edit(require_model(graph, "simplify()"), "simplify"):
        if any(map(reading.may_have_cycle, scopes.every_scope(graph))):
            raise EditError("The model has a cycle, so it cannot be simplified. See check().")
        _set_interface(graph, options)
        opset = _wanted_opset(options.pop("target_opset_version", None))
        with dump.copy(graph) as reference:
            if opset is not None:
                with suppress(EditError):  # It may work once constants are folded.
                    graph.convert_opset(opset)
            _inline_decided_ifs(graph, options)
            _follow(graph, *_without_growth(graph, options))
            while _inline_decided_ifs(graph, options):
                _follow(graph, *_without_growth(graph, options))
            if opset is not None and opset != graph.opset:
                graph.convert_opset(opset)
            confirm(graph, reference, feeds, "onnxsim", "simplified")
    return graph


def _set_interface(graph: Graph, options: dict[str, Any]) -> None:
    """Carry out, and take away, the options that change the inputs and outputs."""
    for key in "input_shapes", "overwrite_input_shapes":
        shapes = options.pop(key, None) or {}
        if not isinstance(shapes, Mapping):
            raise EditError(f"{key} takes a dict, such as {{'x': [1, 3]}}, not {shapes!r:.80}.")
        for name, shape in shapes.items():
            (graph.inputs.one() if name is None else graph.tensor(name)).set_type(shape=shape)
    graph.remove_outputs(options.pop("unused_output", None) or ())
    if not options.pop("mutable_initializer", True):
        ports = (
            port for port in reading.input_ports(graph) if not constants.is_overridable(port[0])
        )
        primitives.set_ports(graph, inputs=tuple(ports))


def _wanted_opset(given: Any) -> Any:
    is_latest = isinstance(given, str) and given == "latest"
    return min(defs.onnx_opset_version(), NEWEST_OPSET) if is_latest else given


def _inline_decided_ifs(graph: Graph, options: dict[str, Any]) -> bool:
    """Whether there was an If with a constant condition."""
    if not options.get("perform_optimization", True) or _INLINE_IFS in _skipped(options):
        return False
    found = False
    for node in graph.find("If", where=lambda node: not node.domain):
        with suppress(EditError):  # Its condition is open.
            if not node.is_removed:
                node.inline()
                found = True
    return found


def _skipped(options: dict[str, Any]) -> list[str]:
    given = options.get("skipped_optimizers", _KEEP_MATMULS) or ()
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise EditError(f"skipped_optimizers takes a list of names, not {given!r:.80}.")
    return list(given)


def _without_growth(graph: Graph, options: dict[str, Any]) -> tuple[Shield, Skeleton, ModelProto]:
    """Most models do not grow, and fold best with nothing held back. So that is tried first."""
    weights = _withheld_weights(graph)
    shield = Shield(graph, weights, ())
    skeleton, model = _simplified(shield.skeleton, {"tensor_size_threshold": "64MB"} | options)
    grown = _weight_bytes(model) - _weight_bytes(shield.skeleton.parse())
    if grown > growth.ALLOWANCE and "tensor_size_threshold" not in options:
        del skeleton, model
        shared, nodes = growth.causes(graph)
        shield = Shield(graph, weights | shared, nodes)
        skeleton, model = _simplified(shield.skeleton, {"tensor_size_threshold": "1MB"} | options)
    return shield, skeleton, model


def _weight_bytes(model: ModelProto) -> int:
    return sum(map(byte_size, wire.messages_in(model.graph, "TensorProto")))


def _withheld_weights(graph: Graph) -> set[Tensor]:
    """Those that training updates; and a huge model's, as onnxsim holds it many times over."""
    is_huge = dump.skeleton(graph).size > _LARGEST_WHOLE
    is_trained = bool(reading.model_header(graph).training_info)
    return {
        tensor
        for tensor in graph.initializers
        if (is_huge and weight_counts.weight_bytes(tensor) > _LARGE_WEIGHT)
        or (is_trained and reading.is_annotated(tensor))
    }


def _follow(graph: Graph, shield: Shield, skeleton: Skeleton, model: ModelProto) -> None:
    """Make the graph what onnxsim made of it."""
    shield.lift(model)
    model_parts.keep_blobs(graph, skeleton.blobs)
    reconcile(graph, model.graph)
    for copy in filter(None, [graph.tensor(name).producer for name in shield.copies]):
        # It must stay where an output is an input, a constant or another output.
        if wiring.can_become_output(copy.inputs[0], graph) or not copy.output.is_output:
            copy.remove()
    if graph.ir_version <= 3:  # There, each initializer must be listed as an input.
        listed = reading.input_ports(graph)
        known = {port.tensor for port in listed}
        unlisted = (tensor for tensor in graph.initializers if tensor not in known)
        ports = (Port(tensor, declarations.AUTOMATIC) for tensor in unlisted)
        primitives.set_ports(graph, inputs=(*listed, *ports))
    used = {node.domain for node in order.walk(graph)}
    for entry in model.opset_import:
        domain = scopes.plain_domain(entry.domain)
        if domain in used and graph.opsets.get(domain) != entry.version:
            header.set_opset(graph, domain, entry.version)
            ir_version.raise_to_fit(graph)


def _simplified(skeleton: Skeleton, options: dict[str, Any]) -> tuple[Skeleton, ModelProto]:
    import onnxsim

    skipped = [*_skipped(options), _INLINE_IFS]
    # onnxsim's own comparison could not run a shielded model.
    options = {"certify": False, **options, "skipped_optimizers": skipped, "check_n": 0}
    with scratch_folder() as folder:
        source: ModelProto | str
        target = Path(folder, "simplified.onnx")
        if skeleton.size > THROUGH_FILES:
            source = str(Path(folder, "model.onnx"))
            write(skeleton, source, external=True)
            options = {**options, "output_path": str(target)}
        else:
            source = ModelProto.FromString(skeleton.to_bytes())
        try:
            with _silenced():
                model, _ = onnxsim.simplify(source, **options)
        except Exception as error:  # onnxsim passes on the errors of all that it calls.
            cause = " ".join(str(error).split())[:500]
            raise EditError(
                f"onnxsim failed: {cause}. check() lists the model's faults."
            ) from error
        result, parsed = read(target if target.exists() else model)
    for blob in result.blobs:
        blob.location = None  # To be laid out like any weight that an edit made.
    return result, parsed


@contextmanager
def _silenced() -> Iterator[None]:
    """onnxsim prints from Python and from C++. A progress bar needs the terminal left as it is."""
    with ExitStack() as stack:
        stack.enter_context(progress("Simplifying"))
        stack.enter_context(redirect_stdout(io.StringIO()))
        with suppress(OSError):
            if not os.isatty(2):
                original = os.dup(2)
                stack.callback(os.close, original)
                stack.callback(os.dup2, original, 2)
                os.dup2(stack.enter_context(open(os.devnull, "wb")).fileno(), 2)
        yield
