"""From a torch module to an ONNX file."""

import torch
import transformers

from zoo import catalog
from zoo.inputs import feeds


class _Positional(torch.nn.Module):
    """The exporters want flat tensors, where transformers has keywords and a cache object."""

    def __init__(self, model, interface):
        super().__init__()
        self.model, self.interface = model, interface

    def forward(self, *tensors):
        keywords = dict(zip(self.interface.inputs, tensors, strict=True))
        past = [keywords.pop(key) for key in self.interface.inputs if key.startswith("past.")]
        if not past:
            return self.model(**keywords)[self.interface.outputs[0]]
        cache = transformers.DynamicCache()
        for layer, (key, value) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(key, value, layer)
        results = [self.model(**keywords, past_key_values=cache).logits]
        for layer in cache.layers:
            results += layer.keys, layer.values
        return tuple(results)


def pretrained(name):
    architecture = catalog.ARCHITECTURES[name]
    model_class = getattr(transformers, architecture.model_class)
    return model_class.from_pretrained(architecture.checkpoint, dtype=torch.float32)


def export(name, model, target, *, full):
    architecture, interface = catalog.ARCHITECTURES[name], catalog.interface(name, full=full)
    module = _Positional(model.get_submodule(architecture.submodule), interface).eval()
    example = tuple(map(torch.from_numpy, feeds(name, full=full).values()))
    with torch.no_grad():
        torch.onnx.export(
            module,
            example,
            str(target),
            input_names=list(interface.inputs),
            output_names=list(interface.outputs),
            opset_version=architecture.opset,
            dynamo=architecture.dynamo,
            external_data=False,
            verbose=False,
            **_dynamic_axes(interface, architecture.dynamo),
        )


def _dynamic_axes(interface, dynamo):
    symbols = {
        key: {axis: size for axis, size in enumerate(shape) if isinstance(size, str)}
        for key, shape in interface.inputs.items()
    }
    if not dynamo:
        return {"dynamic_axes": symbols}
    dims = {size: torch.export.Dim(size) for axes in symbols.values() for size in axes.values()}
    shapes = tuple({axis: dims[size] for axis, size in axes.items()} for axes in symbols.values())
    return {"dynamic_shapes": {"tensors": shapes}}
