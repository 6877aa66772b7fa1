"""The file reader against protobuf's parser: the same model or a `LoadError`."""

from functools import cache
from unittest import mock

import onnx
from google.protobuf.message import DecodeError
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from onnx import ModelProto, numpy_helper

import graphedit as ge
from graphedit.storage import read, skeleton, wire
from graphedit.storage.arrays import dense_part
from tests.storage.test_files import exotic
from tests.support import LOOP, floats, model

seeded = settings(
    max_examples=200,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
windows = st.sampled_from([16, 17, 100, skeleton._WINDOW])
randoms = st.randoms(use_true_random=True)


@cache
def samples():
    """Between them they have a large weight everywhere that one can be."""
    large = numpy_helper.from_array(floats(300), "large")
    sparse = exotic().graph.sparse_initializer[0]
    proto = model(LOOP, big=floats(256), nearly=floats(255))
    body = proto.graph.node[2].attribute[0].g
    body.initializer.append(large)
    values = {"t": large, "ts": [large, large], "s": sparse, "ss": [sparse], "gs": [body]}
    holder = onnx.helper.make_node("Holder", [], ["h"], domain="my", **values)
    proto.graph.node.append(holder)
    proto.functions.add(name="F", node=[holder], attribute_proto=holder.attribute[-1:])
    proto.training_info.add().initialization.initializer.append(large)
    return [proto.SerializeToString(), exotic().SerializeToString()]


def padded(number, random, longest):
    """A varint, at times with more bytes than it needs."""
    short = wire.varint(number)
    extra = random.randint(0, longest - len(short)) if random.random() < 0.1 else 0
    return short[:-1] + bytes([short[-1] | 128, *[128] * (extra - 1), 0]) if extra else short


def stranger(random, depth=0):
    """A field that protobuf keeps as unknown, often under the number of a known one."""
    number = random.choice([1, 5, 7, 9, 100, 2**29 - 1])
    kind = random.choice([0, 1, 2, 3, 5] if number >= 100 else [3])
    if kind == 2:
        return wire.field(number, random.randbytes(random.choice([0, 127, 128, 2000])))
    if kind == 3:
        decoy = wire.field(random.choice([5, 7, 9]), wire.field(9, bytes(1500)))
        inner = stranger(random, depth + 1) if depth < 2 else b""
        return wire.varint(number << 3 | 3) + inner + decoy + wire.varint(number << 3 | 4)
    return (
        wire.varint(number << 3 | kind) + {0: b"\xff" * 9 + b"\1", 1: bytes(8), 5: bytes(4)}[kind]
    )


def respelled(data, descriptor, random, rate):
    """The message's fields shuffled, repeated, split, dropped and joined by unknown ones."""
    fields, at = [], 0
    while at < len(data):
        tag, start, end = wire.read_field(data, at)
        whole, payload, at = data[at:end], data[start:end], end
        known = descriptor.fields_by_number.get(tag >> 3)
        if tag & 7 != 2 or known is None:
            fields.append([whole])
            continue
        payloads = [[payload]]
        if known.message_type:
            parts = respelled(payload, known.message_type, random, rate)
            cut = random.randint(0, len(parts))
            payloads = [parts[:cut], parts[cut:]] if random.random() < rate else [parts]
        elif known.name == "raw_data" and random.random() < 3 * rate:
            payloads.insert(random.randint(0, 1), [random.randbytes(random.choice([0, 8, 1200]))])
        joined = [b"".join(parts) for parts in payloads]
        fields.append([padded(tag, random, 5) + padded(len(p), random, 5) + p for p in joined])
    flat = [field for group in fields for field in group]
    if flat and random.random() < rate:
        flat.append(random.choice(flat))
    if flat and random.random() < rate / 3:
        flat.remove(random.choice(flat))
    if random.random() < rate:
        flat.insert(random.randint(0, len(flat)), stranger(random))
    if random.random() < rate:
        random.shuffle(flat)
    return flat


def variant(random):
    rate = random.choice([0.01, 0.1, 0.3])
    return b"".join(respelled(random.choice(samples()), ModelProto.DESCRIPTOR, random, rate))


def by_protobuf(data):
    try:
        proto = ModelProto.FromString(data)
    except DecodeError:
        return None
    return proto.SerializeToString() if read._is_model(proto) else None


def by_graphedit(data, window):
    try:
        with mock.patch.object(skeleton, "_WINDOW", window):
            g = ge.load(data)
    except ge.LoadError:
        return None
    # Not to_model(), which sorts the nodes.
    return ModelProto.FromString(g._doc.original.to_bytes()).SerializeToString()


def agree(data, window):
    """Whether both read the same model, or both refuse."""
    return by_graphedit(data, window) == by_protobuf(data)


@seeded
@given(randoms, windows)
def test_any_spelling_of_a_model(random, window):
    assert agree(variant(random), window)


@settings(seeded, max_examples=400)
@given(randoms, windows)
def test_damaged_models(random, window):
    data = bytearray(variant(random) if random.random() < 0.2 else random.choice(samples()))
    # Most bytes are weights, and damage to the headers before them tells more.
    headers = [at for at in range(len(data) - 2) if data[at] in b"\x0a\x2a\x32\x3a\x4a"]
    for _ in range(random.randint(1, 3)):
        at = min(random.choice(headers) + random.randint(0, 2), len(data) - 1)
        kind = random.randrange(8)
        if kind == 0:
            del data[max(at, 1) :]
        elif kind == 1:
            data[at : at + random.randint(0, 2)] = random.randbytes(random.randint(1, 2))
        else:
            data[at] ^= 1 << random.randrange(8)
    assert agree(bytes(data), window)


@seeded
@given(st.binary(max_size=24), st.sampled_from([[], [7], [7, 5], [7, 1, 5]]), windows)
def test_noise_beside_a_weight(noise, numbers, window):
    data = wire.field(9 if len(numbers) == 2 else 99, bytes(1100)) + noise
    for number in reversed(numbers):
        data = wire.field(number, data)
    assert agree(b"\x08\x08" + wire.field(7, b"") + data, window)


def weights(proto):
    return [dense_part(tensor).raw_data for tensor in wire.messages_in(proto, "TensorProto")]


@settings(seeded, max_examples=40)
@given(random=randoms)
def test_any_spelling_is_read_from_disk_and_saved(tmp_path_factory, random):
    data, folder = variant(random), tmp_path_factory.mktemp("fuzz")
    if by_protobuf(data) is None:
        return
    (folder / "in.onnx").write_bytes(data)
    with mock.patch.object(read, "READ_WHOLE", 0), ge.load(folder / "in.onnx") as g:
        g.save(folder / "same.onnx").save(folder / "out.onnx", external_data=True)
    assert (folder / "same.onnx").read_bytes() == data
    ge.load(folder / "out.onnx").save(folder / "back.onnx", external_data=False)
    assert weights(onnx.load(folder / "back.onnx")) == weights(ModelProto.FromString(data))
