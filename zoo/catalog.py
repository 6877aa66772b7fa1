"""What each model is. One description serves its full-size export and its tiny one."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Interface:
    """The inputs' shapes, in which a string is a dynamic axis, and the outputs' names."""

    inputs: dict[str, tuple[int | str, ...]]
    outputs: tuple[str, ...]
    vocabulary: int = 0


@dataclass(frozen=True, kw_only=True)
class Architecture:
    checkpoint: str
    model_class: str
    submodule: str = ""
    dynamo: bool
    opset: int
    full: Interface
    tiny: Interface
    # What the tiny model changes in the checkpoint's configuration.
    tiny_config: dict[str, object]


def _images(side, output):
    return Interface({"pixel_values": ("batch", 3, side, side)}, (output,))


def _text(vocabulary, output):
    tokens = "batch", "length"
    return Interface({"input_ids": tokens, "attention_mask": tokens}, (output,), vocabulary)


def _audio(bands, frames):
    return Interface({"input_features": (1, bands, frames)}, ("last_hidden_state",))


def _decoder(vocabulary, layers, cache_heads, head_size):
    slots = [f"{layer}.{half}" for layer in range(layers) for half in ("key", "value")]
    inputs = {
        "input_ids": ("batch", "length"),
        "attention_mask": ("batch", "total"),
        "position_ids": ("batch", "length"),
        **{f"past.{slot}": ("batch", cache_heads, "past", head_size) for slot in slots},
    }
    return Interface(inputs, ("logits", *(f"present.{slot}" for slot in slots)), vocabulary)


ARCHITECTURES = {
    "resnet": Architecture(
        checkpoint="microsoft/resnet-50",
        model_class="ResNetForImageClassification",
        dynamo=False,
        opset=17,
        full=_images(224, "logits"),
        tiny=_images(32, "logits"),
        # A stage's first block projects its shortcut, and its second does not.
        tiny_config={
            "depths": [2, 2],
            "embedding_size": 8,
            "hidden_sizes": [24, 48],
            "num_labels": 10,
        },
    ),
    "dinov2": Architecture(
        checkpoint="facebook/dinov2-small",
        model_class="Dinov2Model",
        dynamo=False,
        opset=17,
        full=_images(224, "last_hidden_state"),
        tiny=_images(56, "last_hidden_state"),
        # As at full size, the positions are learned for a larger image and must be resized.
        tiny_config={
            "num_hidden_layers": 2,
            "hidden_size": 24,
            "num_attention_heads": 4,
            "image_size": 70,
        },
    ),
    "distilbert": Architecture(
        checkpoint="distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        model_class="DistilBertForSequenceClassification",
        dynamo=True,
        opset=20,
        full=_text(30522, "logits"),
        tiny=_text(128, "logits"),
        tiny_config={
            "n_layers": 2,
            "dim": 24,
            "n_heads": 4,
            "hidden_dim": 40,
            "vocab_size": 128,
            "max_position_embeddings": 64,
        },
    ),
    "e5": Architecture(
        checkpoint="intfloat/e5-small-v2",
        model_class="BertModel",
        dynamo=True,
        opset=23,
        full=_text(30522, "last_hidden_state"),
        tiny=_text(128, "last_hidden_state"),
        tiny_config={
            "num_hidden_layers": 2,
            "hidden_size": 24,
            "num_attention_heads": 4,
            "intermediate_size": 40,
            "vocab_size": 128,
            "max_position_embeddings": 64,
        },
    ),
    "whisper": Architecture(
        checkpoint="openai/whisper-tiny",
        model_class="WhisperModel",
        submodule="encoder",
        dynamo=True,
        opset=20,
        full=_audio(80, 3000),
        tiny=_audio(10, 700),
        # With fewer positions the exporter would fold the Gather that reads them.
        tiny_config={
            "encoder_layers": 2,
            "d_model": 24,
            "encoder_attention_heads": 4,
            "encoder_ffn_dim": 40,
            "num_mel_bins": 10,
            "max_source_positions": 350,
        },
    ),
    "smollm": Architecture(
        checkpoint="HuggingFaceTB/SmolLM2-135M-Instruct",
        model_class="LlamaForCausalLM",
        dynamo=False,
        opset=17,
        full=_decoder(49152, layers=30, cache_heads=3, head_size=64),
        tiny=_decoder(128, layers=2, cache_heads=2, head_size=8),
        tiny_config={
            "num_hidden_layers": 2,
            "hidden_size": 48,
            "num_attention_heads": 6,
            "num_key_value_heads": 2,
            "head_dim": 8,
            "intermediate_size": 40,
            "vocab_size": 128,
        },
    ),
}
# Each quantized model, and the export that it is made from.
QUANTIZED = {"resnet_qdq": "resnet", "dinov2_qdq": "dinov2"}
EXPORTED = (*ARCHITECTURES, *QUANTIZED)
# Published as ONNX, so there is nothing to export and no tiny one.
DOWNLOADED = ("minilm", "piper", "silero", "ocr_rec", "ocr_cls")


def interface(name, *, full):
    architecture = ARCHITECTURES[QUANTIZED.get(name, name)]
    return architecture.full if full else architecture.tiny
