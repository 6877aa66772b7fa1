"""What the schemas of onnx and onnxruntime say of an operator, in a form that is quick to ask."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache, cached_property, lru_cache
from typing import Any

from onnx import AttributeProto, TensorProto, defs

from graphedit.errors import EditError, suggestion
from graphedit.ops import facts, runtime_schemas

OFFICIAL_DOMAINS = ("", "ai.onnx.ml", "ai.onnx.preview.training")
# Inputs that were attributes of another name in earlier opsets.
FORMER_NAMES = {("Pad", "constant_value"): "value", ("TopK", "K"): "k"}
# The domain and name of each operator that the user has vouched for.
defined: set[tuple[str, str]] = set()
_schemas: dict[tuple[str, str, int], Schema] = {}
_SINGLE = defs.OpSchema.FormalParameterOption.Single
_VARIADIC = defs.OpSchema.FormalParameterOption.Variadic
_ELEMS = {f"tensor({name.lower()})": code for name, code in TensorProto.DataType.items()}


class Schema:
    def __init__(self, raw: defs.OpSchema) -> None:
        self.raw = raw
        self.name, self.since = raw.name, raw.since_version
        # onnx builds these lists anew at each read.
        inputs, outputs = raw.inputs, raw.outputs
        attributes: Any = raw.attributes
        self._attributes = attributes
        self.inputs = [formal.name for formal in inputs]
        self.input_types = [formal.type_str for formal in inputs]
        self.output_types = [formal.type_str for formal in outputs]
        self.required_inputs = [i for i, f in enumerate(inputs) if f.option == _SINGLE]
        self.is_variadic = bool(inputs) and inputs[-1].option == _VARIADIC
        self.has_variadic_outputs = bool(outputs) and outputs[-1].option == _VARIADIC
        self.min_input, self.max_input = raw.min_input, raw.max_input
        self.min_output, self.max_output = raw.min_output, raw.max_output
        self.attributes = {name: int(a.type) for name, a in sorted(attributes.items())}
        self.required = [name for name in self.attributes if attributes[name].required]

    @cached_property
    def defaults(self) -> dict[str, AttributeProto]:
        stated = {name: attribute.default_value for name, attribute in self._attributes.items()}
        return {name: default for name, default in stated.items() if default.type}

    def type_of_input(self, index: int) -> str:
        return self.input_types[min(index, len(self.input_types) - 1)] if self.inputs else ""

    @cached_property
    def _allowed(self) -> dict[str, list[int]]:
        constraints = {c.type_param_str: c.allowed_type_strs for c in self.raw.type_constraints}
        return {
            type_str: [_ELEMS[t] for t in constraints.get(type_str, [type_str]) if t in _ELEMS]
            for type_str in {*constraints, *self.input_types, *self.output_types}
        }

    def allowed_elems(self, type_str: str) -> list[int]:
        return self._allowed.get(type_str, [])

    def output_elems(self, given: Sequence[int | None], count: int) -> list[int]:
        """The element types that the schema fixes, or ties to an input's. 0 for the others."""
        return list(_output_elems(self, tuple(given), count))

    def type_violation(self, given: Sequence[int | None]) -> str | None:
        """Why the operator cannot take inputs of these element types."""
        tied: dict[str, tuple[int, str]] = {}
        for index, elem in enumerate(given):
            kind = self.type_of_input(index)
            allowed = self.allowed_elems(kind)
            if not elem or not allowed:  # It is unknown, or the input is no dense tensor.
                continue
            formal = self.raw.inputs[min(index, len(self.inputs) - 1)]
            role = f"input {index} ({formal.name})"
            if elem not in allowed:
                return f"{role} must be {' or '.join(map(_type_name, allowed))}."
            if formal.is_homogeneous:
                first, other = tied.setdefault(kind, (elem, role))
                if elem != first:
                    return f"{role} must be {_type_name(first)}, as {other} is."
        return None

    def attribute_for_input(self, name: str) -> str | None:
        """The attribute that stands here for what is an input in other opsets."""
        former = FORMER_NAMES.get((self.name, name), name)
        return former if former in self.attributes else None

    def input_for_attribute(self, name: str) -> int | None:
        """The input that stands here for what is an attribute in other opsets."""
        if name in self.attributes:
            return None
        spellings = ((n, FORMER_NAMES.get((self.name, n))) for n in self.inputs)
        index = next((index for index, names in enumerate(spellings) if name in names), None)
        was_one = index is not None and name in _ever_attributes(self.raw.domain, self.name)
        return index if was_one else None

    def violation(
        self,
        inputs: Sequence[object | None],
        outputs: int,
        attributes: Iterable[AttributeProto],
    ) -> str | None:
        """What is wrong with a node of this operator, as the end of a sentence."""
        if not self.min_input <= len(inputs) <= self.max_input:
            wanted = _count(self.min_input, self.max_input, "input")
            return self._fault(f"takes {wanted} ({', '.join(self.inputs)}), not {len(inputs)}.")
        for index in self.required_inputs:
            if inputs[index] is None:
                return self._fault(
                    f"needs input {index} ({self.inputs[index]}), which is not optional."
                )
        if not self.min_output <= outputs <= self.max_output:
            wanted = _count(self.min_output, self.max_output, "output")
            return self._fault(f"has {wanted}, not {outputs}.")
        seen = set()
        for attribute in attributes:
            kind = self.attributes.get(name := attribute.name)
            if kind is None and (problem := self.unknown_attribute(name)):
                return problem
            if kind is not None and attribute.type not in (0, kind):
                kinds = map(AttributeProto.AttributeType.Name, (kind, attribute.type))
                return self._fault(f"takes {next(kinds)} for {name!r}, not {next(kinds)}.")
            seen.add(name)
        for name in self.required:
            if name not in seen:
                return self._fault(f"needs the attribute {name!r}.")
        return None

    def unknown_attribute(self, name: str) -> str | None:
        if name in self.attributes or str(name).startswith("__"):
            return None
        hint = suggestion(name, self.attributes) or " It takes none."
        return self._fault(f"has no attribute {name!r}.{hint}")

    def _fault(self, problem: str) -> str:
        return problem


class RuntimeSchema(Schema):
    """One of onnxruntime's. It refuses no more than onnxruntime does."""

    def __init__(self, raw: defs.OpSchema) -> None:
        super().__init__(raw)
        # Nothing tells how many outputs such a node has, so it gets the least by default.
        self.has_variadic_outputs = False

    def type_of_input(self, index: int) -> str:
        repeated, first = runtime_schemas.REPEATED_TYPES.get(self.name), len(self.inputs) - 1
        if repeated and index >= first:
            return repeated[(index - first) % len(repeated)]
        return super().type_of_input(index)

    def unknown_attribute(self, name: str) -> str | None:
        if self.name in runtime_schemas.TAKE_ANY_ATTRIBUTE:
            return None
        return super().unknown_attribute(name)

    def _fault(self, problem: str) -> str:
        # A bare "opset 1" in the sentence before would read as ONNX's.
        return f"of {self.raw.domain!r} {problem}" if self.raw.domain else problem


@lru_cache(maxsize=1024)
def _output_elems(schema: Schema, given: tuple[int | None, ...], count: int) -> list[int]:
    tied = {schema.type_of_input(i): elem for i, elem in list(enumerate(given))[::-1] if elem}
    kinds = [*schema.output_types, *schema.output_types[-1:] * count][:count]
    allowed = [schema.allowed_elems(kind) for kind in kinds]
    return [
        elems[0] if len(elems) == 1 else tied.get(kind, 0)
        for kind, elems in zip(kinds, allowed, strict=True)
    ]


def _type_name(elem: int) -> str:
    return facts.describe(facts.Fact(elem))


def _count(least: int, most: int, noun: str) -> str:
    if least == most:
        return f"{least} {noun}{'s' * (least != 1)}"
    return f"{least} or more {noun}s" if most > 10_000 else f"{least} to {most} {noun}s"


@cache
def lookup(op_type: str, version: int | None, domain: str = "") -> Schema | None:
    if domain == runtime_schemas.DOMAIN:
        found = runtime_schemas.schemas().get(op_type) if version else None
        return None if found is None else RuntimeSchema(found)
    try:
        raw = defs.get_schema(op_type, min(version, 2**31 - 1), domain) if version else None
    except (defs.SchemaError, TypeError):
        return None
    return None if raw is None or raw.deprecated else _schema(raw)


def runtime_only(op_type: str, domain: str, version: int | None = 1) -> Schema | None:
    """For an operator that onnxruntime has in ONNX's own domain, and ONNX never defined."""
    if domain or op_type not in runtime_schemas.IN_DEFAULT_DOMAIN or ("", op_type) in defined:
        return None
    return _runtime_only(op_type, version or 0)


@cache
def _runtime_only(op_type: str, version: int) -> Schema | None:
    found = runtime_schemas.in_default_domain(op_type, version)
    return None if found is None else RuntimeSchema(found)


def _schema(raw: defs.OpSchema) -> Schema:
    """One object for all the opsets that share a definition."""
    key = raw.domain, raw.name, raw.since_version
    return _schemas.get(key) or _schemas.setdefault(key, Schema(raw))


@cache
def _history() -> dict[tuple[str, str], list[Any]]:
    history: dict[tuple[str, str], list[Any]] = {}
    for raw in sorted(defs.get_all_schemas_with_history(), key=lambda raw: raw.since_version):
        history.setdefault((raw.domain, raw.name), []).append(raw)
    return history


@cache
def _ever_attributes(domain: str, op_type: str) -> Collection[str]:
    return {name for raw in _history().get((domain, op_type), ()) for name in raw.attributes}


@cache
def versions(op_type: str) -> tuple[int, ...]:
    """The opsets at which ONNX defined, redefined or deprecated an operator of its own domain."""
    return tuple(raw.since_version for raw in _history().get(("", op_type), ()))


@cache
def definition(op_type: str, version: int) -> Schema | None:
    """As `lookup` in ONNX's own domain, but a deprecated definition counts."""
    since = max((since for since in versions(op_type) if since <= version), default=None)
    return None if since is None else _schema(defs.get_schema(op_type, since, ""))


def latest(op_type: str, domain: str = "") -> Schema | None:
    return lookup(op_type, 10_000, domain)


def operators(version: int, domain: str = "") -> list[str]:
    return sorted(name for d, name in _history() if d == domain and lookup(name, version, domain))


def why_unknown(op_type: str, version: int | None, domain: str) -> str:
    """Why an official domain has no such operator at this version, and what to do."""
    versions = [raw for raw in _history().get((domain, op_type), ()) if not raw.deprecated]
    later = [raw.since_version for raw in versions if raw.since_version > (version or 0)]
    if later:
        return (
            f"{op_type} needs opset {later[0]}, and this graph has {version}. "
            f"Call convert_opset({later[0]}) first."
        )
    if versions:
        return f"{op_type} is gone from ONNX by opset {version}. Use its successor."
    if not domain and op_type in runtime_schemas.IN_DEFAULT_DOMAIN:
        return (
            f"ONNX has no operator {op_type!r}, and onnxruntime has none at opset {version}. "
            "Spell it out with ONNX's operators."
        )
    homes = [d for d, name in _history() if name == op_type]
    if homes:
        return f"{op_type} is of the domain {homes[0]!r}. Pass domain={homes[0]!r}."
    return (
        f"ONNX has no operator {op_type!r}.{nearest(op_type, version or 1, domain)} "
        "For one of your own, pass its domain=."
    )


def is_official(op_type: str, domain: str) -> bool:
    return (domain, op_type) in _history()


def nearest(op_type: str, version: int = 10_000, domain: str = "") -> str:
    """A sentence that suggests operators of like name, or nothing."""
    near = suggestion(op_type, operators(version, domain))
    return near if "mean" in near else ""


def require(op_type: str, version: int | None, domain: str) -> Schema | None:
    """The schema, or None for an operator of a domain that onnx does not define."""
    schema = lookup(op_type, version, domain) or runtime_only(op_type, domain, version)
    if schema is not None or (domain, op_type) in defined:
        return schema
    if domain in OFFICIAL_DOMAINS:
        raise EditError(why_unknown(op_type, version, domain))
    if domain == runtime_schemas.DOMAIN:
        raise EditError(_why_runtime_lacks(op_type, domain))
    return None


def _why_runtime_lacks(op_type: str, domain: str) -> str:
    near = suggestion(op_type, runtime_schemas.schemas())
    if is_official(op_type, ""):
        near = " It is one of ONNX's own: leave domain= out."
    elif "mean" not in near:
        near = ""
    return (
        f"The installed onnxruntime has no operator {op_type!r} in {domain!r}.{near} If the one "
        f"that will run the model has, call graphedit.define({op_type!r}, {domain!r}) first."
    )


def require_ever(op_type: str, domain: str) -> Collection[str]:
    """The attributes that an operator has had in any opset. One that none has is refused."""
    if (schema := runtime_only(op_type, domain)) is not None:
        return schema.attributes
    if (domain, op_type) not in _history():
        raise EditError(why_unknown(op_type, defs.onnx_opset_version(), domain))
    return _ever_attributes(domain, op_type)


def respell(
    schema: Schema, inputs: Sequence[Any], attrs: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Move `axes` and the like between attributes and inputs, to where this opset has them."""
    inputs, kept = list(inputs), {}
    for name, value in attrs.items():
        index = schema.input_for_attribute(name)
        if index is None:
            kept[name] = value
            continue
        inputs += [None] * (index + 1 - len(inputs))
        # TopK's attribute was a number, and its input is a list of one.
        inputs[index] = [value] if schema.name == "TopK" and isinstance(value, int) else value
    newest = latest(schema.name, schema.raw.domain) if len(inputs) > schema.max_input else None
    while newest and schema.max_input < len(inputs) <= len(newest.inputs):
        attribute = schema.attribute_for_input(newest.inputs[len(inputs) - 1])
        if attribute is None and inputs[-1] is not None:
            break
        value = inputs.pop()
        if attribute is not None and value is not None:
            kept[attribute] = value
    return inputs, kept
