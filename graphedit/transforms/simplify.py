"""onnxsim, with its result checked and merged into the open graph."""

from __future__ import annotations

import io
import os
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnx import ModelProto

from graphedit.core.check import dump
from graphedit.core.ir import constants, order, reading, scopes
from graphedit.core.mutate import header
from graphedit.core.mutate.editing import edit
from graphedit.core.mutate.reconcile import reconcile
from graphedit.edits import model_parts
from graphedit.edits.files import require_model
from graphedit.errors import EditError, RunError, VerificationError, VerificationWarning
from graphedit.ops import facts
from graphedit.progress import progress
from graphedit.runtime.session import THROUGH_FILES
from graphedit.storage.arrays import byte_size
from graphedit.storage.read import read
from graphedit.storage.skeleton import Skeleton
from graphedit.storage.write import write
from graphedit.verify.pairing import ManyFeeds
from graphedit.verify.verify import RandomModelError

if TYPE_CHECKING:
    from graphedit.graph import Graph

_LARGEST_WHOLE = 512 << 20
_LARGE_WEIGHT = 256 << 10
# Gemm folds the batch into the rows, which undoes the layout that accelerators want.
_KEEP_MATMULS = ["fuse_matmul_add_bias_into_gemm", "fuse_matmul_add_bias_into_gemm_batched"]


def simplify(graph: Graph, *, feeds: ManyFeeds = None, **options: Any) -> Graph:
    """Run onnxsim with these `options`, and compare the outputs as `verify` does.

    If they differ, it raises `VerificationError` and the graph stays as it was. If the model
    cannot run, it gives a `VerificationWarning`. MatMuls stay MatMuls unless you pass
    `skipped_optimizers` yourself. Handles of what survives stay valid. In a model past 512 MiB,
    large weights are left as they are.

    >>> g = ge.example()
    >>> _ = g.node("Relu_0").insert_after("Identity")
    >>> len(g.simplify().find("Identity"))
    0
    """
    with edit(require_model(graph, "simplify()"), "simplify"):
        if any(map(reading.may_have_cycle, scopes.every_scope(graph))):
            raise EditError("The model has a cycle, so it cannot be simplified. See check().")
        for name, shape in (options.pop("overwrite_input_shapes", None) or {}).items():
            graph.tensor(name).set_type(shape=shape)
        graph.remove_outputs(options.pop("unused_output", None) or ())
        with dump.copy(graph) as reference:
            overridable = any(constants.is_overridable(t) for t, _ in reading.input_ports(graph))
            defaults = {
                "skipped_optimizers": _KEEP_MATMULS,
                "mutable_initializer": overridable,
                "certify": False,
            }
            skeleton, model = _simplified(_without_large_weights(graph), defaults | options)
            model_parts.keep_blobs(graph, skeleton.blobs)
            reconcile(graph, model.graph)
            used = {node.domain for node in order.walk(graph)}
            for entry in model.opset_import:
                if (domain := scopes.plain_domain(entry.domain)) in used:
                    header.set_opset(graph, domain, entry.version)
            _confirm(graph, reference, feeds)
    return graph


def _without_large_weights(graph: Graph) -> Skeleton:
    """onnxsim holds a model many times over, so a huge one's large weights go to it as inputs."""
    skeleton = dump.skeleton(graph)
    if skeleton.size <= _LARGEST_WHOLE:
        return skeleton
    model = skeleton.parse()
    listed = {info.name for info in model.graph.input}
    for index in reversed(range(len(model.graph.initializer))):
        weight = model.graph.initializer[index]
        if byte_size(weight) > _LARGE_WEIGHT:
            if weight.name not in listed:
                # onnx takes a vector of known length for a shape, and tracks each element.
                dims = (None,) if len(weight.dims) == 1 else tuple(weight.dims)
                kind = facts.to_type(weight.data_type, dims)
                model.graph.input.add(name=weight.name, type=kind)
            del model.graph.initializer[index]
    return skeleton.with_model(model)


def _simplified(skeleton: Skeleton, options: dict[str, Any]) -> tuple[Skeleton, ModelProto]:
    import onnxsim

    with tempfile.TemporaryDirectory(prefix="graphedit-", ignore_cleanup_errors=True) as folder:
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


def _confirm(graph: Graph, reference: Graph, feeds: ManyFeeds) -> None:
    try:
        graph.verify(reference, feeds)
        return
    except RandomModelError as error:
        cause: Exception = error
    except VerificationError as error:
        message = f"onnxsim changed the results, so nothing was simplified. {error}"
        raise VerificationError(message, error.first_divergence) from None
    except RunError as error:
        try:
            reference.verify(reference, feeds)
        except RunError:
            cause = error
        else:
            message = f"onnxsim broke the model, so nothing was simplified. {error}"
            raise VerificationError(message) from None
    message = f"The simplified model could not be compared with the original. {cause}"
    warnings.warn(message, VerificationWarning, stacklevel=3)
