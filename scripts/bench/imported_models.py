"""The PyTorch models that imported.py exports, with random weights."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

torch: Any = importlib.import_module("torch")
transformers: Any = importlib.import_module("transformers")

Inputs = dict[str, Any]


class FirstOutput(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Any) -> Any:
        return self.model(*inputs)[0]


def resnet() -> Any:
    return transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))


def mobilenet() -> Any:
    config = transformers.MobileNetV2Config(num_labels=1000, tf_padding=False)
    return transformers.MobileNetV2ForImageClassification(config)


def vit() -> Any:
    sizes = {"hidden_size": 384, "num_attention_heads": 6, "intermediate_size": 1536}
    return transformers.ViTForImageClassification(transformers.ViTConfig(num_labels=1000, **sizes))


def lstm() -> Any:
    return torch.nn.LSTM(128, 256, num_layers=2, batch_first=True)


def minilm() -> Any:
    sizes = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
    return transformers.BertModel(transformers.BertConfig(**sizes), add_pooling_layer=False)


def images(batch: int, side: int) -> Inputs:
    return {"images": torch.randn(batch, 3, side, side)}


def signals(batch: int, length: int) -> Inputs:
    return {"signals": torch.randn(batch, length, 128)}


def sentences(batch: int, length: int) -> Inputs:
    """All but the first end in padding."""
    ids = torch.randint(1000, 20000, [batch, length])
    mask = torch.arange(length) < torch.linspace(length, length / 2, batch)[:, None]
    return {"input_ids": ids, "attention_mask": mask.long(), "token_type_ids": torch.zeros_like(ids)}


@dataclass(frozen=True)
class Network:
    build: Callable[[], Any]
    inputs: Callable[[int, int], Inputs]
    size: int
    """The side of an image, or the length of a sequence."""

    def module(self) -> Any:
        torch.manual_seed(0)
        module = FirstOutput(self.build())
        # One batch gives the batch norms their statistics, without which the values would vanish.
        for norm in module.modules():
            if isinstance(norm, torch.nn.BatchNorm2d):
                norm.momentum = 1.0
                with torch.no_grad():
                    norm.weight.uniform_(0.2, 0.6)
                    norm.bias.normal_(0, 0.5)
        with torch.no_grad():
            module.train()(*self.inputs(2, self.size).values())
        return module.eval()

    def export(self, path: Path, dynamo: bool) -> None:
        inputs = self.inputs(2, self.size)
        options: dict[str, Any] = {"input_names": list(inputs), "output_names": ["y"], "dynamo": dynamo}
        axes = {0: "batch", 1: "length"} if self.inputs is sentences else {0: "batch"}
        if dynamo:
            options["dynamic_shapes"] = (
                tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for _ in inputs),
            )
        else:
            options["dynamic_axes"] = dict.fromkeys([*inputs, "y"], axes)
        torch.onnx.export(self.module(), tuple(inputs.values()), path, verbose=False, **options)


NETWORKS = {
    "minilm": Network(minilm, sentences, 128),
    "resnet-50": Network(resnet, images, 224),
    "mobilenet-v2": Network(mobilenet, images, 224),
    "vit-small": Network(vit, images, 224),
    "lstm": Network(lstm, signals, 100),
}
