"""Writes a Llama decoder as an ONNX graph with 8-bit weights.

In: `tokens` [batch, step], `last_positions` [batch], `longest` (the largest of those, plus one), and
`past.N`, a layer's keys (even N) or values (odd N) as [batch, kv_heads, capacity, head_size].
Out: `logits` [batch, vocabulary] after each row's last token, and `present.N`.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

BLOCK = 32
"""Weights share a scale in blocks of this many, so every width must be a multiple of it."""

# Any other value changes the arithmetic, and would give fluent but wrong replies rather than an error.
_PLAIN = {
    "hidden_act": "silu",
    "attention_bias": False,
    "mlp_bias": False,
    "rope_scaling": None,
    "rope_interleaved": False,
    "partial_rotary_factor": 1,
    "sliding_window": None,
    "quantization_config": None,
}


class UnsupportedError(Exception):
    """Says what about a model's files rules it out."""


@dataclass(frozen=True, slots=True)
class Architecture:
    layers: int
    hidden: int
    intermediate: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    context: int
    norm_epsilon: float
    rope_theta: float
    tied_embeddings: bool

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        if config.get("model_type") != "llama":
            raise UnsupportedError(f"its model_type is {config.get('model_type')!r}, not 'llama'")
        for key, plain in _PLAIN.items():
            if config.get(key, plain) != plain:
                raise UnsupportedError(f"its config.json sets {key}")
        rope = config.get("rope_parameters") or {}  # where transformers 5 keeps the rotary settings
        if rope.get("rope_type", "default") != "default" or set(rope) - {"rope_type", "rope_theta"}:
            raise UnsupportedError("its config.json scales rope_parameters")
        try:
            hidden, heads = int(config["hidden_size"]), int(config["num_attention_heads"])
            shape = cls(
                layers=int(config["num_hidden_layers"]),
                hidden=hidden,
                intermediate=int(config["intermediate_size"]),
                heads=heads,
                kv_heads=int(config.get("num_key_value_heads") or heads),
                head_size=int(config.get("head_dim") or hidden // heads),
                vocabulary=int(config["vocab_size"]),
                context=int(config["max_position_embeddings"]),
                norm_epsilon=float(config.get("rms_norm_eps", 1e-6)),
                rope_theta=float(rope.get("rope_theta") or config.get("rope_theta", 10_000)),
                tied_embeddings=bool(config.get("tie_word_embeddings", False)),
            )
        except (KeyError, TypeError, ValueError, ZeroDivisionError):
            raise UnsupportedError("its config.json lacks a valid size") from None
        if any(width % BLOCK for width in (shape.hidden, shape.intermediate, shape.head_size)):
            raise UnsupportedError(f"its layer and head widths are not all multiples of {BLOCK}")
        return shape

    def tensor_shapes(self) -> dict[str, tuple[int, ...]]:
        """Every tensor that the weights must hold."""
        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        layer = {
            "input_layernorm": (self.hidden,),
            "self_attn.q_proj": (queries, self.hidden),
            "self_attn.k_proj": (keys, self.hidden),
            "self_attn.v_proj": (keys, self.hidden),
            "self_attn.o_proj": (self.hidden, queries),
            "post_attention_layernorm": (self.hidden,),
            "mlp.gate_proj": (self.intermediate, self.hidden),
            "mlp.up_proj": (self.intermediate, self.hidden),
            "mlp.down_proj": (self.hidden, self.intermediate),
        }
        shapes = {"model.embed_tokens": (self.vocabulary, self.hidden), "model.norm": (self.hidden,)}
        shapes |= {f"model.layers.{i}.{name}": size for i in range(self.layers) for name, size in layer.items()}
        if not self.tied_embeddings:
            shapes["lm_head"] = (self.vocabulary, self.hidden)
        return {f"{name}.weight": size for name, size in shapes.items()}


Floats: TypeAlias = NDArray[np.float32]

_STORED_AS = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}
# Some checkpoints also store what the graph derives: the rotary frequencies, and a copy of tied embeddings.
_REDUNDANT = ("rotary_emb.inv_freq", "lm_head.weight")


class Tensors:
    """Tensors by name, widened to float32 one at a time so that the whole model is never in memory."""

    def __init__(self, files: Iterable[Path], architecture: Architecture) -> None:
        self._tensors = {name: tensor for file in files for name, tensor in _map_tensors(file)}
        expected = architecture.tensor_shapes()
        for name, shape in expected.items():
            if name not in self._tensors or self._tensors[name].shape != shape:
                raise UnsupportedError(f"its weights lack {name} of shape {shape}")
        for name in sorted(self._tensors.keys() - expected.keys()):
            if not name.endswith(_REDUNDANT):
                raise UnsupportedError(f"its weights hold {name!r}, which a plain Llama does not have")

    def __getitem__(self, name: str) -> Floats:
        tensor = self._tensors[name]
        if tensor.dtype == np.uint16:  # bfloat16 is the top half of a float32
            return (tensor.astype(np.uint32) << 16).view(np.float32)
        return tensor.astype(np.float32)


def _map_tensors(file: Path) -> Iterator[tuple[str, NDArray[Any]]]:
    try:
        raw = np.asarray(np.memmap(file, dtype=np.uint8, mode="r"))
        header_end = 8 + int.from_bytes(raw[:8].tobytes(), "little")
        header = json.loads(raw[8:header_end].tobytes())
        header.pop("__metadata__", None)
        for name, entry in header.items():
            if entry["dtype"] not in _STORED_AS:
                raise UnsupportedError(f"its weights are stored as {entry['dtype']!r}")
            start, end = (header_end + offset for offset in entry["data_offsets"])
            yield name, raw[start:end].view(_STORED_AS[entry["dtype"]]).reshape(entry["shape"])
    except (AttributeError, KeyError, TypeError, ValueError):
        raise UnsupportedError(f"{file} is damaged (delete it to download it again)") from None


GRAPH_VERSION = 1
"""Keys the cache, so raise it with any change here. If replies can change, change LOCAL_RUNTIME too."""

GRAPH_FILE = "graph.onnx"
_TENSOR_FILE = "tensors.bin"  # kept apart because a protobuf message ends at 2 GB
_ALIGNMENT = 4096
_CONTRIB = "com.microsoft"
_INT8_ARITHMETIC = 4


def write_graph(folder: Path, shape: Architecture, weights: Tensors) -> None:
    with (folder / _TENSOR_FILE).open("wb") as tensor_file:
        builder = _Builder(shape, weights, tensor_file)
        builder.decoder()

    describe = helper.make_tensor_value_info
    caches = range(2 * shape.layers)
    cache_shape: list[str | int] = ["batch", shape.kv_heads, "capacity", shape.head_size]
    inputs = [
        describe("tokens", TensorProto.INT64, ["batch", "step"]),
        describe("last_positions", TensorProto.INT32, ["batch"]),
        describe("longest", TensorProto.INT32, [1]),
        *(describe(f"past.{i}", TensorProto.FLOAT, cache_shape) for i in caches),
    ]
    outputs = [
        describe("logits", TensorProto.FLOAT, ["batch", shape.vocabulary]),
        *(describe(f"present.{i}", TensorProto.FLOAT, cache_shape) for i in caches),
    ]
    model = helper.make_model(
        helper.make_graph(builder.nodes, "decoder", inputs, outputs, builder.tensors),
        opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid(_CONTRIB, 1)],
        ir_version=10,  # onnx's default is often newer than onnxruntime reads
    )
    (folder / GRAPH_FILE).write_bytes(model.SerializeToString())


def _quantise(matrix: Floats) -> tuple[NDArray[np.uint8], Floats]:
    """The levels and each block's scale, symmetric about MatMulNBits' default zero point of 128."""
    blocks = matrix.reshape(len(matrix), -1, BLOCK)
    scales = np.abs(blocks).max(axis=2, keepdims=True) / np.float32(127)
    scales[scales == 0] = 1
    return (np.rint(blocks / scales) + 128).astype(np.uint8), scales[:, :, 0]


class _Builder:
    """Each method adds nodes or tensors and returns the name of its result."""

    def __init__(self, shape: Architecture, weights: Tensors, tensor_file: BinaryIO) -> None:
        self.nodes: list[NodeProto] = []
        self.tensors: list[TensorProto] = []
        self._shape = shape
        self._weights = weights
        self._tensor_file = tensor_file

    def decoder(self) -> None:
        embeddings = "model.embed_tokens"
        rotary = self._rotary_tables()
        state = self._node("Gather", self._store(self._weights[f"{embeddings}.weight"]), "tokens")
        for layer in range(self._shape.layers):
            state = self._node("Add", state, self._attention(state, layer, rotary))
            state = self._node("Add", state, self._feed_forward(state, layer))
        self.tensors.append(numpy_helper.from_array(np.array(-1, np.int64), "last"))
        state = self._norm(self._node("Gather", state, "last", axis=1), "model.norm")
        self._linear(state, embeddings if self._shape.tied_embeddings else "lm_head")
        self.nodes[-1].output[0] = "logits"

    def _attention(self, state: str, layer: int, rotary: list[str]) -> str:
        prefix = f"model.layers.{layer}"
        normed = self._norm(state, f"{prefix}.input_layernorm")
        packed = self._linear(normed, *(f"{prefix}.self_attn.{part}_proj" for part in "qkv"))
        caches = (2 * layer, 2 * layer + 1)
        # The key and value inputs stay empty because `packed` holds them.
        inputs = [packed, "", "", *(f"past.{i}" for i in caches), "last_positions", "longest", *rotary]
        attended = self._node(
            "GroupQueryAttention",
            *inputs,
            domain=_CONTRIB,
            num_heads=self._shape.heads,
            kv_num_heads=self._shape.kv_heads,
            do_rotary=1,
        )
        self.nodes[-1].output.extend(f"present.{i}" for i in caches)
        return self._linear(attended, f"{prefix}.self_attn.o_proj")

    def _feed_forward(self, state: str, layer: int) -> str:
        prefix = f"model.layers.{layer}"
        normed = self._norm(state, f"{prefix}.post_attention_layernorm")
        gate = self._linear(normed, f"{prefix}.mlp.gate_proj")
        silu = self._node("QuickGelu", gate, domain=_CONTRIB, alpha=1.0)  # x * sigmoid(alpha * x)
        gated = self._node("Mul", silu, self._linear(normed, f"{prefix}.mlp.up_proj"))
        return self._linear(gated, f"{prefix}.mlp.down_proj")

    def _rotary_tables(self) -> list[str]:
        size = self._shape.head_size
        frequencies = self._shape.rope_theta ** (-np.arange(0, size, 2) / size)
        angles = np.outer(np.arange(self._shape.context), frequencies)
        return [self._store(wave(angles).astype(np.float32)) for wave in (np.cos, np.sin)]

    def _norm(self, state: str, name: str) -> str:
        scale = self._store(self._weights[f"{name}.weight"])
        return self._node("SimplifiedLayerNormalization", state, scale, epsilon=self._shape.norm_epsilon)

    def _linear(self, state: str, *names: str) -> str:
        matrix = np.concatenate([self._weights[f"{name}.weight"] for name in names])
        levels, scales = _quantise(matrix)
        return self._node(
            "MatMulNBits",
            state,
            self._store(levels),
            self._store(scales),
            domain=_CONTRIB,
            N=matrix.shape[0],
            K=matrix.shape[1],
            bits=8,
            block_size=BLOCK,
            accuracy_level=_INT8_ARITHMETIC,
        )

    def _node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"value.{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def _store(self, array: NDArray[Any]) -> str:
        file = self._tensor_file
        file.write(bytes(-file.tell() % _ALIGNMENT))
        tensor = TensorProto(
            name=f"tensor.{len(self.tensors)}",
            data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
            dims=array.shape,
            data_location=TensorProto.EXTERNAL,
        )
        for key, value in {"location": _TENSOR_FILE, "offset": file.tell(), "length": array.nbytes}.items():
            tensor.external_data.add(key=key, value=str(value))
        file.write(array.tobytes())
        self.tensors.append(tensor)
        return tensor.name
