"""The presets, each a `Target`: `qnn`, `tract`, `opencv`, `coreml`, `nnapi`, `webnn`, `tensorrt`,
`rknn`, `tidl`, `esp_dl` and `conv_npu`. Print one for its limits, notes and source.

>>> ge.targets.qnn.static, ge.targets.qnn.tried, "Erf" in ge.targets.qnn.ops
(True, True, False)
"""

from __future__ import annotations

from typing import TYPE_CHECKING as _TYPE_CHECKING

from graphedit.errors import suggestion as _suggestion
from graphedit.targets.files import preset_names as _preset_names

if _TYPE_CHECKING:
    from graphedit.targets.target import Target


def __getattr__(name: str) -> Target:
    if name not in _preset_names():
        raise AttributeError(f"There is no preset {name!r}.{_suggestion(name, _preset_names())}")
    from graphedit.targets.target import preset

    return preset(name)


def __dir__() -> list[str]:
    return list(_preset_names())
