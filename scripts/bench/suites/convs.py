"""Convolutions of NHWC images, padded by half the filter as in a ResNet."""

from typing import Any

from workloads import Shape, Target, Workload


def channels_last(torch: Any, tensors: list[Any]) -> list[Any]:
    """The images stay as they lie in memory, with their axes in PyTorch's order."""
    images, weights, *slopes = tensors
    weights = weights.permute(3, 2, 0, 1).clone(memory_format=torch.channels_last)
    wanted = [each.requires_grad_(bool(slopes)) for each in (images.permute(0, 3, 1, 2), weights)]
    return [*wanted, *(each.permute(0, 3, 1, 2) for each in slopes)]


def convolution(images: Shape, window: int, outputs: int, stride: int, gradients: bool = False) -> Workload:
    """With `gradients`, the result and both of its gradients for the slope `c`."""
    batch, side, _, channels = images
    margin, result_side = window // 2, side // stride
    inputs = [images, (window, window, channels, outputs)]
    rhai = f"conv2d(a, b, #{{strides: {stride}, padding: {[[margin, margin]] * 2}}})"
    if gradients:
        inputs.append((batch, result_side, result_side, outputs))
        rhai = f"let y = {rhai}; [y] + gradients(y * c, [a, b])"

    def in_torch(torch: Any, a: Any, b: Any, c: Any = None) -> Any:
        y = torch.nn.functional.conv2d(a, b, None, stride, margin)
        if not gradients:
            return y.permute(0, 2, 3, 1)
        of_images, of_weights = torch.autograd.grad(y, [a, b], c)
        return y.permute(0, 2, 3, 1), of_images.permute(0, 2, 3, 1), of_weights.permute(2, 3, 1, 0)

    return Workload(
        f"conv{window}" + (f"s{stride}" if stride > 1 else "") + ("-grads" if gradients else ""),
        inputs,
        rhai,
        torch=in_torch,
        torch_layout=channels_last,
        size=f"{'x'.join(map(str, images))} to {outputs}",
        peers=("torch",),
        flops=(6 if gradients else 2) * batch * result_side**2 * window**2 * channels * outputs,
    )


def workloads(target: Target) -> list[Workload]:
    batch = target.extent(32, 4)
    return [
        convolution((batch, 56, 56, 64), 3, 64, stride=1),
        convolution((batch, 224, 224, 3), 7, 64, stride=2),
        convolution((batch, 28, 28, 128), 3, 256, stride=2),
        convolution((batch, 56, 56, 64), 1, 256, stride=1),
        convolution((batch, 56, 56, 64), 3, 64, stride=1, gradients=True),
        convolution((batch, 28, 28, 128), 3, 256, stride=2, gradients=True),
    ]
