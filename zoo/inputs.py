"""Valid inputs for each model, at chosen sizes."""

import numpy as np

from tests import real_models
from zoo import catalog

# Sizes of 1 broadcast, and an empty cache is how every generation starts. In the last no two
# sizes are equal, so one symbol cannot pass for another.
SIZES = (
    {"batch": 1, "length": 1, "past": 0, "width": 32},
    {"batch": 1, "length": 1, "past": 4, "width": 320},
    {"batch": 2, "length": 5, "past": 0, "width": 64},
    {"batch": 3, "length": 7, "past": 11, "width": 101},
)


def feeds(name, *, full=False, batch=2, length=7, past=5, width=320):
    """Seeded inputs for the tiny model, or for the `full` one. Sizes that it lacks are ignored."""
    if name in catalog.DOWNLOADED:
        found = real_models.feeds(name, batch, length)
        if "attention_mask" in found:
            found["attention_mask"] = _mask(batch, length)
        return {"x": _with_width(found["x"], width)} if name.startswith("ocr") else found

    interface = catalog.interface(name, full=full)
    sizes = {"batch": batch, "length": length, "past": past, "total": past + length}
    random = np.random.default_rng([batch, length, past])
    found = {}
    for key, axes in interface.inputs.items():
        shape = [sizes.get(axis, axis) for axis in axes]
        if key == "input_ids":
            found[key] = random.integers(1, interface.vocabulary, shape)
        elif key == "attention_mask":
            found[key] = _mask(*shape)
        elif key == "position_ids":
            found[key] = np.tile(np.arange(past, past + length), (batch, 1))
        else:
            found[key] = random.standard_normal(shape, np.float32)
    return found


def varied_feeds(name, *, full):
    """Inputs at each of `SIZES`, and for Silero also at the rate that takes its other branch."""
    found = [feeds(name, full=full, **sizes) for sizes in SIZES]
    if name == "silero":
        found += [each | {"input": each["input"][:, :288], "sr": np.array(8000)} for each in found]
    return found


def _mask(rows, tokens):
    """Rows after the first end in padding, since a mask of ones hides mistakes in its use."""
    mask = np.ones((rows, tokens), np.int64)
    mask[1:, tokens - tokens // 3 :] = 0
    return mask


def _with_width(images, width):
    return np.take(images, range(width), axis=-1, mode="wrap")
