"""Writes tiny ONNX models of layers into tests/data/onnx_layers, with what ONNX Runtime makes of them.

Each NAME.onnx has a NAME.npz beside it, which holds its inputs and its outputs by their names.
"""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

FOLDER = Path(__file__).resolve().parents[1] / "data/onnx_layers"
random = np.random.default_rng(0)


class Model:
    def __init__(self, opset):
        self.opset = opset
        self.nodes, self.weights, self.inputs, self.outputs = [], [], {}, []

    def input(self, value, name=None):
        name = name or f"x{len(self.inputs)}"
        self.inputs[name] = value
        return name

    def op(self, kind, *inputs, outputs=1, **attributes):
        """An input is a name, or the value of a weight. Gives the first output's name."""
        names = []
        for value in inputs:
            if not isinstance(value, str):
                self.weights.append(numpy_helper.from_array(np.asarray(value), f"w{len(self.weights)}"))
                value = self.weights[-1].name
            names.append(value)
        results = [f"{kind}_{len(self.nodes)}_{position}" for position in range(outputs)]
        self.nodes.append(helper.make_node(kind, names, results, **attributes))
        return results[0]

    def check(self, kind, *inputs, **attributes):
        """The same, and its outputs are the model's."""
        first = self.op(kind, *inputs, **attributes)
        self.outputs += self.nodes[-1].output
        return first

    def proto(self):
        """The inputs' extents are left open."""

        def info(name, value):
            kind = helper.np_dtype_to_tensor_dtype(value.dtype)
            return helper.make_tensor_value_info(name, kind, [None] * value.ndim)

        inputs = [info(name, value) for name, value in self.inputs.items()]
        outputs = [helper.make_empty_tensor_value_info(name) for name in self.outputs]
        graph = helper.make_graph(self.nodes, "layers", inputs, outputs, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)

    def run(self):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(self.proto().SerializeToString(), options)
        return dict(zip(self.outputs, session.run(None, self.inputs), strict=True))

    def save(self, name, folder=FOLDER):
        np.savez_compressed(folder / f"{name}.npz", **self.inputs, **self.run())
        onnx.save(self.proto(), folder / f"{name}.onnx")


def floats(*shape):
    """With few digits, so that the files are small."""
    return (random.integers(-16, 17, shape) / 16).astype(np.float32)


def integers(dtype, *shape):
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def f32(*values):
    return np.array(values, np.float32)


def statistics(channels):
    return floats(channels), floats(channels), floats(channels), floats(channels) + 1.5


def windows():
    m = Model(22)
    line, image, volume = (m.input(floats(2, 4, *sides)) for sides in [(7,), (6, 5), (4, 3, 4)])
    m.check("Conv", line, floats(6, 2, 3), floats(6), group=2, dilations=[2], pads=[1, 2])
    m.check("Conv", image, floats(3, 4, 2, 3), strides=[2, 2], auto_pad="SAME_LOWER")
    m.check("Conv", volume, floats(2, 2, 2, 2, 3), group=2, strides=[2, 1, 1], pads=[1, 0, 1, 0, 0, 1])
    m.check("ConvTranspose", line, floats(4, 1, 3), floats(2), group=2, strides=[3], output_padding=[2])
    m.check("ConvTranspose", image, floats(4, 1, 3, 3), strides=[2, 1], auto_pad="SAME_UPPER")
    m.check("ConvTranspose", volume, floats(4, 1, 2, 2, 1), group=2, strides=[2, 1, 1], dilations=[3, 1, 1])
    pool = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 0], "ceil_mode": 1}
    m.check("MaxPool", image, outputs=2, storage_order=1, **pool)
    m.check("MaxPool", volume, outputs=2, kernel_shape=[2, 2, 2], dilations=[2, 1, 1])
    m.check("AveragePool", image, count_include_pad=1, **pool)
    m.check("AveragePool", line, kernel_shape=[2], dilations=[2], pads=[1, 1])
    m.check("LpPool", line, kernel_shape=[3], p=3)
    m.check("GlobalMaxPool", volume)
    pooled = m.op("MaxPool", image, outputs=2, kernel_shape=[3, 2])
    m.check("MaxUnpool", pooled, m.nodes[-1].output[1], kernel_shape=[3, 2])
    return m


def resampling():
    m = Model(21)
    x = m.input(floats(2, 2, 5, 4))
    m.check(
        "Resize", x, "", f32(1, 1, 1.4, 2), coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )
    m.check(
        "Resize",
        x,
        "",
        "",
        [7, 3],
        axes=[2, 3],
        mode="linear",
        coordinate_transformation_mode="align_corners",
    )
    m.check("Resize", x, "", f32(1, 1, 0.45, 0.8), mode="cubic", antialias=1, exclude_outside=1)
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    m.check("Resize", x, f32(0, 0, 0.2, 0.4, 1, 1, 0.9, 1.3), "", [2, 2, 3, 3], mode="linear", **crop)
    grid = m.check("AffineGrid", m.input(floats(2, 2, 3)), [2, 2, 3, 4])
    for mode, padding in [("linear", "zeros"), ("cubic", "reflection"), ("linear", "border")]:
        m.check("GridSample", x, grid, mode=mode, padding_mode=padding)
    boxes = f32([0, 1, 3.5, 4], [1, 0.5, 2, 7])
    m.check("RoiAlign", x, boxes, [1, 0], output_height=2, output_width=3)
    m.check(
        "RoiAlign", x, boxes, [1, 1], output_height=2, output_width=2, sampling_ratio=2, spatial_scale=0.5
    )
    return m


def normalisation():
    m = Model(23)
    x = m.input(floats(2, 4, 3, 2))
    m.check("BatchNormalization", x, *statistics(4))
    m.check("BatchNormalization", x, *statistics(4), outputs=3, training_mode=1, momentum=0.7)
    m.check("InstanceNormalization", x, floats(4), floats(4))
    m.check("GroupNormalization", x, floats(4), floats(4), num_groups=2)
    m.check("LayerNormalization", x, floats(3, 2), floats(3, 2), outputs=3, axis=2)
    m.check("RMSNormalization", x, floats(3, 2), axis=-2)
    m.check("LRN", x, size=3, alpha=0.5)
    m.check("LpNormalization", x, axis=1, p=1)
    m.check("MeanVarianceNormalization", x)
    m.check("Hardmax", x, axis=1)
    labels = m.input(random.integers(0, 4, (2, 3, 2)))
    m.check("SoftmaxCrossEntropyLoss", x, labels, floats(4) + 2, outputs=2, ignore_index=1)
    m.check("NegativeLogLikelihoodLoss", x, labels, reduction="none")
    return m


def old_opset():
    m = Model(9)
    x = m.input(floats(2, 3, 2, 3))
    m.check("Softmax", x)
    m.check("Hardmax", x, axis=2)
    m.check("Upsample", x, f32(1, 1, 2, 1.5), mode="linear")
    m.check("Gemm", m.op("Flatten", x), floats(4, 18), floats(4), transB=1, alpha=0.5, beta=2.0)
    return m


def sequences():
    m = Model(23)
    x, lengths = m.input(floats(4, 3, 2)), m.input(np.array([4, 1, 3], np.int32))

    def layer(directions, gates):
        rows = 3 * gates
        weights = floats(directions, rows, 2), floats(directions, rows, 3), floats(directions, 2 * rows)
        return x, *weights, lengths, floats(directions, 3, 3)

    both = {"direction": "bidirectional", "hidden_size": 3}
    m.check("LSTM", *layer(2, 4), floats(2, 3, 3), floats(2, 9), outputs=3, **both)
    m.check("GRU", *layer(2, 3), outputs=2, linear_before_reset=1, **both)
    m.check("GRU", *layer(1, 3)[:3], outputs=2, hidden_size=3, clip=0.5)
    m.check("RNN", *layer(1, 1), outputs=2, hidden_size=3, direction="reverse", activations=["Relu"])

    q, k, v = m.input(floats(2, 3, 8)), m.input(floats(2, 3, 4)), m.input(floats(2, 3, 6))
    heads = {"q_num_heads": 4, "kv_num_heads": 2}
    past = floats(2, 2, 2, 2), floats(2, 2, 2, 3)
    m.check(
        "Attention", q, k, v, floats(3, 5), *past, outputs=4, is_causal=1, qk_matmul_output_mode=3, **heads
    )
    m.check("Attention", q, k, v, np.tri(3, dtype=bool), softcap=0.5, scale=2.0, **heads)
    angles = floats(5, 1), floats(5, 1), random.integers(0, 5, (2, 3))
    m.check("RotaryEmbedding", q, *angles, num_heads=2, rotary_embedding_dim=2)
    m.check("RotaryEmbedding", q, floats(2, 3, 2), floats(2, 3, 2), num_heads=2, interleaved=1)
    return m


def quantised():
    m = Model(21)
    x = m.input(floats(3, 4) * 9)
    steps = m.check("QuantizeLinear", x, f32(0.125, 0.01, 0.3, 2), integers(np.int8, 4))
    m.check("DequantizeLinear", steps, floats(3, 2), integers(np.int8, 3, 2), block_size=2)
    m.check("DynamicQuantizeLinear", x, outputs=3)
    # These sums are odd and above 2^24, so float32 cannot hold them.
    long = m.input(np.full((2, 701), 255, np.uint8))
    m.check("MatMulInteger", long, np.full((701, 2), 253, np.uint8), np.uint8(0), np.array([0, 2], np.uint8))
    image, zero = m.input(integers(np.uint8, 1, 4, 4, 3)), np.uint8(120)
    m.check("ConvInteger", image, integers(np.uint8, 2, 4, 3, 3), zero, np.uint8(7), pads=[1, 1, 1, 1])
    scale = np.float32(0.01)
    filters = integers(np.uint8, 2, 2, 2, 2), f32(0.01, 0.02), np.array([128, 128], np.uint8)
    m.check("QLinearConv", image, scale, zero, *filters, scale * 5, zero, np.int32([900, -70]), group=2)
    m.check("QLinearMatMul", image, scale, zero, integers(np.uint8, 3, 2), scale, zero, scale * 3, zero)
    return m


def network():
    """A residual network, as exporters write one that they have not simplified."""
    m = Model(17)

    def layer(x, inputs, outputs):
        convolved = m.op("Conv", x, floats(outputs, inputs, 3, 3) / 4, floats(outputs), pads=[1, 1, 1, 1])
        return m.op("BatchNormalization", convolved, *statistics(outputs))

    x = m.op("Relu", layer(m.input(floats(2, 3, 6, 6), "images"), 3, 8))
    x = m.op("Clip", m.op("Add", layer(x, 8, 8), x), np.float32(0), np.float32(6))
    x = m.op("PRelu", m.op("Add", layer(x, 8, 8), x), floats(8, 1, 1))
    x = m.op("Concat", x, layer(x, 8, 4), axis=1)
    x = m.op("Pad", m.op("Slice", x, [1], [11], [1]), [0, 0, 1, 0, 0, 0, 0, 2])
    x = m.op("Flatten", m.op("GlobalAveragePool", layer(x, 10, 8)))
    m.check("Gemm", x, floats(3, 8), floats(3), transB=1)
    return m


def encoder():
    """One layer of a sentence model. PyTorch's exporters zero the NaN of a row that sees no key."""
    m = Model(17)
    ids = m.input(random.integers(0, 8, (3, 16)), "input_ids")
    mask = m.input((np.arange(16) < np.array([[16], [5], [0]])).astype(np.int64), "attention_mask")
    x = m.op("Gather", floats(8, 16), ids)
    q, k, v = (m.op("Unsqueeze", m.op("MatMul", x, floats(16, 16) / 2), [1]) for _ in range(3))
    is_seen = m.op("Unsqueeze", m.op("Cast", mask, to=onnx.TensorProto.BOOL), [1, 2])
    bias = m.op("Where", is_seen, np.float32(0), np.float32(-np.inf))
    weights = m.op("Softmax", m.op("Add", m.op("MatMul", q, m.op("Transpose", k, perm=[0, 1, 3, 2])), bias))
    weights = m.op("Where", m.op("IsNaN", weights), f32(0), weights)
    x = m.op("Add", x, m.op("Squeeze", m.op("MatMul", weights, v), [1]))
    m.check("LayerNormalization", x, floats(16), floats(16))
    return m


def write_search(m):
    """A tokenizer of single letters for the encoder, and how near it finds each passage to the question."""
    vocabulary = {letter: number for number, letter in enumerate("_abcdefg")}
    words = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "_"}
    description = {"version": "1.0", "pre_tokenizer": {"type": "Whitespace"}, "model": words}
    (FOLDER / "tokenizer.json").write_text(json.dumps(description) + "\n")

    def embed(text):
        ids = np.array([[vocabulary[word] for word in text.split()]])
        m.inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        total = m.run()[m.outputs[0]][0].sum(0)
        return total / np.linalg.norm(total)

    for passage in ["a b", "c d e f g", "g g a", "e"]:
        print(f"{embed(passage) @ embed('a g'):5.2f} {passage}")


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for make in [windows, resampling, normalisation, old_opset, sequences, quantised, network, encoder]:
        model = make()
        model.save(make.__name__)
    write_search(model)
