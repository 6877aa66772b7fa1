"""Edit ONNX models: one line an edit, a wrong edit refused on the spot, nothing lost.

>>> import graphedit as ge
>>> ge.example().node("MatMul_3").to_conv().op_type
'Conv'
"""

import os as _os

from graphedit import passes
from graphedit.display.picture import Picture
from graphedit.edits.builder import Builder
from graphedit.edits.selection import Handles, Selection
from graphedit.errors import (
    CheckError,
    EditError,
    FitError,
    GraphEditError,
    LoadError,
    NotFoundError,
    RunError,
    SaveError,
    VerificationError,
    VerificationWarning,
)
from graphedit.examples import example
from graphedit.graph import Graph, load, merge, new
from graphedit.node import Node
from graphedit.ops.define import define
from graphedit.reports.activations import Activation, Activations
from graphedit.reports.blocks import BlockGroup, Blocks
from graphedit.reports.change import Change
from graphedit.reports.compare import Comparison
from graphedit.reports.cost import Cost, Share, Shares
from graphedit.reports.cuts import CutPoint, CutPoints
from graphedit.reports.diff import Diff
from graphedit.reports.history import History, Step
from graphedit.reports.stats import Stats
from graphedit.rewrite.match import Match
from graphedit.rewrite.rules import Rule, require, rule
from graphedit.rewrite.terms import constant
from graphedit.targets.audit import Audit, Violation
from graphedit.targets.target import Target
from graphedit.tensor import Tensor
from graphedit.transforms.pipeline import Pipeline

# onnxruntime's official builds send telemetry unless this is set before they are imported. Nothing
# above imports it, so this comes before every route to it: ours, onnxsim's and a child process's.
_os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__version__ = "0.1.0"

__all__ = [
    "Activation",
    "Activations",
    "Audit",
    "BlockGroup",
    "Blocks",
    "Builder",
    "Change",
    "CheckError",
    "Comparison",
    "Cost",
    "CutPoint",
    "CutPoints",
    "Diff",
    "EditError",
    "FitError",
    "Graph",
    "GraphEditError",
    "Handles",
    "History",
    "LoadError",
    "Match",
    "Node",
    "NotFoundError",
    "Picture",
    "Pipeline",
    "Rule",
    "RunError",
    "SaveError",
    "Selection",
    "Share",
    "Shares",
    "Stats",
    "Step",
    "Target",
    "Tensor",
    "VerificationError",
    "VerificationWarning",
    "Violation",
    "constant",
    "define",
    "example",
    "load",
    "merge",
    "new",
    "passes",
    "require",
    "rule",
]
