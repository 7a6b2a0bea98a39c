"""The functions of tensorsh, under their own names and options, in terms of PyTorch and NumPy."""

import math

import numpy as np
import torch
import torch.nn.functional as F


def dtype_named(name):
    return getattr(torch, "bool" if name == "boolean" else name)


def floating(t):
    return t if t.is_floating_point() or t.is_complex() else t.float()


def tensor(value):
    return torch.as_tensor(value)


def axes(t, axis):
    return tuple(range(t.ndim)) if axis is None else tuple(np.atleast_1d(axis).tolist())


def moved(t, rearrange):
    """Lets NumPy say where each element goes, and PyTorch carry the gradient back."""
    positions = rearrange(np.arange(t.numel()).reshape(t.shape))
    return t.reshape(-1)[torch.tensor(np.array(positions))]


def index(t, key):
    return moved(t, lambda positions: positions[key])


def put(t, key, value):
    """`t` after `t[key] = value`."""
    value = tensor(value).to(t.dtype)
    positions = np.arange(t.numel()).reshape(t.shape)
    positions[key] = t.numel() + np.arange(value.numel()).reshape(value.shape)
    return torch.cat([t.reshape(-1), value.reshape(-1)])[torch.tensor(positions)]


def reduction(function, prepare=tensor):
    def reduce(t, axis=None, keepdims=False):
        return function(prepare(t), axes(t, axis), keepdim=keepdims)

    return reduce


def prod(t, dims, keepdim):
    for dim in dims:
        t = t.prod(dim, keepdim=True)
    return t if keepdim else t.squeeze(dims)


def spread(function):
    def reduce(t, axis=None, keepdims=False, ddof=0):
        return function(floating(t), axes(t, axis), correction=ddof, keepdim=keepdims)

    return reduce


def scan(function):
    return lambda t, axis=None: function(t.reshape(-1), 0) if axis is None else function(t, axis)


def ordered(t, axis=-1, descending=False):
    return torch.sort(t, dim=axis, descending=descending, stable=True)


def matmul(a, b, transpose_a=False, transpose_b=False):
    return (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)


def norm(t, axis=None, keepdims=False, ord=2):
    return torch.linalg.vector_norm(floating(t), ord, axis, keepdims)


def pad(t, margins, value=0, mode="constant"):
    if mode == "constant":
        return F.pad(t, [n for pair in reversed(margins) for n in pair], value=value)
    return moved(t, lambda positions: np.pad(positions, margins, mode))


def block(t, begin, size):
    starts = map(int, begin)
    return tuple(slice(b, None if n == -1 else b + n) for b, n in zip(starts, size, strict=True))


def gather(t, indices, axis=0):
    return moved(t, lambda positions: np.take(positions, tensor(indices).numpy(), axis))


def take_along_axis(t, indices, axis):
    return moved(t, lambda positions: np.take_along_axis(positions, tensor(indices).numpy(), axis))


def scatter_add(t, indices, updates, axis=0):
    return t.index_add(axis, tensor(indices).long() % t.shape[axis], updates)


def split(t, parts, axis=0):
    return t.split(t.shape[axis] // parts if isinstance(parts, int) else parts, axis)


def dynamic_stitch(indices, data):
    rows = {}
    for places, part in zip(indices, data, strict=True):
        rows.update(zip(places, part, strict=True))
    return torch.stack([rows[i] for i in range(len(rows))])


def setdiff1d(a, b):
    kept = ~torch.isin(a, tensor(b))
    return [a[kept], kept.nonzero()[:, 0]]


def layer_norm(t, scale=None, bias=None, epsilon=1e-5, axis=-1):
    t = t.movedim(axis, -1)
    return F.layer_norm(t, t.shape[-1:], scale, bias, epsilon).movedim(-1, axis)


def rms_norm(t, scale=None, epsilon=1e-5):
    return F.rms_norm(t, t.shape[-1:], scale, epsilon)


def rope(t, positions, base=10000, frequencies=None, interleaved=False):
    """As products of complex numbers."""
    depth = t.shape[-1]
    if frequencies is None:
        frequencies = base ** (-torch.arange(0, depth, 2).double() / depth)
    angles = torch.as_tensor(positions).double()[..., None] * frequencies
    first, second = (t[..., ::2], t[..., 1::2]) if interleaved else t.chunk(2, -1)
    turned = torch.complex(first.double(), second.double()) * torch.exp(1j * angles)
    parts = [turned.real, turned.imag]
    return (torch.stack(parts, -1).flatten(-2) if interleaved else torch.cat(parts, -1)).to(t.dtype)


def group_norm(t, groups, scale=None, bias=None, epsilon=1e-5):
    return F.group_norm(t.movedim(-1, 1), groups, scale, bias, epsilon).movedim(1, -1)


def batch_norm(t, mean, variance, scale=None, bias=None, epsilon=1e-5, training=False):
    if training:
        return F.batch_norm(t.movedim(-1, 1), None, None, scale, bias, True, eps=epsilon).movedim(1, -1)
    # F.batch_norm has no gradient for the statistics that it is given.
    normalised = (t - mean) / (variance + epsilon).sqrt()
    return normalised * (1 if scale is None else scale) + (0 if bias is None else bias)


def pair(value):
    return [value, value] if isinstance(value, int) else value


def padded(images, window, strides, padding, value=0):
    """NHWC images as padded NCHW. "SAME" is TensorFlow's: an odd margin has its extra element last."""
    if padding == "VALID":
        padding = [[0, 0], [0, 0]]
    elif padding == "SAME":
        sides = zip(images.shape[1:3], window, strides, strict=True)
        totals = [max((math.ceil(n / step) - 1) * step + k - n, 0) for n, k, step in sides]
        padding = [[total // 2, total - total // 2] for total in totals]
    return F.pad(images.permute(0, 3, 1, 2), [*padding[1], *padding[0]], value=value)


def conv2d(images, kernel, strides=1, padding="VALID", dilations=1, groups=1):
    window = [(k - 1) * d + 1 for k, d in zip(kernel.shape[:2], pair(dilations), strict=True)]
    images = padded(images, window, pair(strides), padding)
    return F.conv2d(images, kernel.permute(3, 2, 0, 1), None, strides, 0, dilations, groups).permute(
        0, 2, 3, 1
    )


def conv1d(signals, kernel, stride=1, padding="VALID", dilations=1, groups=1):
    window = (kernel.shape[0] - 1) * dilations + 1
    padding = padding if isinstance(padding, str) else [[0, 0], padding]
    signals = padded(signals[:, None], [1, window], [1, stride], padding)[:, :, 0]
    return F.conv1d(signals, kernel.permute(2, 1, 0), None, stride, 0, dilations, groups).mT


def depthwise_conv2d(images, kernel, strides=1, padding="VALID", rate=1):
    return conv2d(images, kernel.flatten(2)[:, :, None], strides, padding, rate, groups=kernel.shape[2])


def conv2d_transpose(images, kernel, output_shape=None, strides=1, padding="SAME", dilations=1, groups=1):
    """PyTorch's result with no padding, which is then cut to the shape."""
    strides = pair(strides)
    whole = F.conv_transpose2d(
        images.permute(0, 3, 1, 2), kernel.permute(3, 2, 0, 1), None, strides, 0, 0, groups, dilations
    )
    margins = []
    for dim in [1, 0]:
        covered = whole.shape[2 + dim]
        before, after = [0, 0] if isinstance(padding, str) else padding[dim]
        extent = images.shape[1 + dim] * strides[dim] if padding == "SAME" else covered - before - after
        if output_shape is not None:
            extent = (output_shape[1:3] if len(output_shape) == 4 else output_shape)[dim]
        if padding == "SAME":
            before = max(covered - extent, 0) // 2
        margins += [-before, extent + before - covered]
    return F.pad(whole, margins).permute(0, 2, 3, 1)


def crop_and_resize(images, boxes, box_indices, crop_size, method="bilinear", extrapolation_value=0):
    """TensorFlow's positions, sampled by `grid_sample`, whose corners are -1 and 1."""
    crops = []
    for box, image in zip(boxes.to(images.dtype), box_indices, strict=True):
        shares = [box.new_tensor(np.linspace(0, 1, n) if n > 1 else [0.5]) for n in crop_size]
        ys, xs = (box[dim] + shares[dim] * (box[dim + 2] - box[dim]) for dim in [0, 1])
        grid = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1)
        channels = images[image].permute(2, 0, 1)
        crop = F.grid_sample(channels[None], 2 * grid[None] - 1, method, align_corners=True)[0]
        crops.append(torch.where(((grid >= 0) & (grid <= 1)).all(-1), crop, extrapolation_value))
    return torch.stack(crops).permute(0, 2, 3, 1)


def embedding_lookup(table, ids, partition_strategy=None):
    if partition_strategy == "mod":
        table = torch.stack([table[i % len(table)][i // len(table)] for i in range(sum(map(len, table)))])
    elif partition_strategy == "div":
        table = torch.cat(table)
    return F.embedding(ids, table)


def max_pool(images, window, strides=None, padding="VALID"):
    window, strides = pair(window), pair(strides or window)
    images = padded(images, window, strides, padding, -math.inf)
    return F.max_pool2d(images, window, strides).permute(0, 2, 3, 1)


def avg_pool(images, window, strides=None, padding="VALID"):
    window, strides = pair(window), pair(strides or window)
    total, share = (
        F.avg_pool2d(padded(t, window, strides, padding), window, strides)
        for t in (images, torch.ones_like(images))
    )
    return (total / share).permute(0, 2, 3, 1)


def resize(images, size, method="bilinear", align_corners=None, antialias=False):
    options = {"mode": method.replace("_", "-"), "align_corners": align_corners, "antialias": antialias}
    return F.interpolate(images.permute(0, 3, 1, 2), size, **options).permute(0, 2, 3, 1)


def cross_entropy(logits, labels, **options):
    rows = logits.reshape(-1, logits.shape[-1])
    labels = labels.reshape(rows.shape) if labels.is_floating_point() else labels.reshape(-1).long()
    return F.cross_entropy(rows, labels, reduction="none", **options).reshape(logits.shape[:-1])


def attention(q, k, v, causal=False, mask=None, bias=0, scale=None, length=None):
    count = k.shape[-2] if length is None else int(length)
    keys = torch.arange(k.shape[-2])
    last_seen = torch.arange(q.shape[-2])[:, None] + count - q.shape[-2] if causal else count - 1
    visible = keys <= last_seen if mask is None else (keys <= last_seen) & mask
    addend = torch.where(visible, bias + q.new_zeros(q.shape[-2], k.shape[-2]), -math.inf)
    return F.scaled_dot_product_attention(q, k, v, addend, scale=scale, enable_gqa=True)


def clip_by_global_norm(tensors, limit):
    total = norm(torch.cat([t.reshape(-1) for t in tensors]))
    return [t * (limit / total.clamp(min=limit)) for t in tensors] + [total]


SAME_NAME = """
    abs sign square sqrt rsqrt reciprocal exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh
    tanh erf erfc floor ceil round add sub mul div pow atan2 not_equal less less_equal greater greater_equal
    logical_not logical_and logical_or logical_xor where clip relu sigmoid tril triu zeros_like ones_like tile
"""

FUNCTIONS = {name: getattr(torch, name) for name in SAME_NAME.split()} | {
    "np": np,
    "true": True,
    "false": False,
    "inf": math.inf,
    "nan": math.nan,
    "index": index,
    "put": put,
    "cast": lambda t, dtype: t.to(dtype_named(dtype)),
    "identity": torch.clone,
    "stop_gradient": torch.detach,
    "negate": torch.neg,
    "is_nan": torch.isnan,
    "is_inf": torch.isinf,
    "is_finite": torch.isfinite,
    "equal": torch.eq,
    "floor_div": lambda a, b: torch.div(a, b, rounding_mode="floor"),
    "mod": torch.remainder,
    "maximum": lambda a, b: torch.maximum(a, tensor(b)),
    "minimum": lambda a, b: torch.minimum(a, tensor(b)),
    "max": lambda a, b=None, **o: reduction(torch.amax)(a, **o) if b is None else torch.maximum(a, b),
    "min": lambda a, b=None, **o: reduction(torch.amin)(a, **o) if b is None else torch.minimum(a, b),
    "squared_difference": lambda a, b: (a - b) ** 2,
    "add_n": sum,
    "sum": reduction(torch.sum),
    "mean": reduction(torch.mean, floating),
    "prod": reduction(prod),
    "variance": spread(torch.var),
    "std": spread(torch.std),
    "logsumexp": reduction(torch.logsumexp),
    "any": reduction(torch.any),
    "all": reduction(torch.all),
    "reduce_max": reduction(torch.amax),
    "reduce_min": reduction(torch.amin),
    "argmax": lambda t, axis=None, keepdims=False: torch.argmax(t, axis, keepdims),
    "argmin": lambda t, axis=None, keepdims=False: torch.argmin(t, axis, keepdims),
    "cumsum": scan(torch.cumsum),
    "cumprod": scan(torch.cumprod),
    "sort": lambda *args, **options: ordered(*args, **options).values,
    "argsort": lambda *args, **options: ordered(*args, **options).indices,
    "top_k": lambda t, k: [part[..., :k] for part in ordered(t, descending=True)],
    "matmul": matmul,
    "einsum": torch.einsum,
    "norm": norm,
    "l2_normalize": lambda t, axis=None, epsilon=1e-24: F.normalize(t, dim=axes(t, axis), eps=epsilon**0.5),
    "shape_of": lambda t: torch.tensor(t.shape, dtype=torch.int64),
    "reshape": lambda t, shape: t.reshape([int(n) for n in shape]),
    "transpose": lambda t, perm=None: moved(t, lambda positions: positions.transpose(perm)),
    "expand_dims": torch.unsqueeze,
    "squeeze": lambda t, axis=None: t.squeeze(axes(t, axis)),
    "flatten": torch.flatten,
    "broadcast_to": lambda t, shape: t.broadcast_to([int(n) for n in shape]),
    "flip": lambda t, axis=None: t.flip(axes(t, axis)),
    "pad": pad,
    "concat": torch.cat,
    "stack": torch.stack,
    "unstack": torch.unbind,
    "split": split,
    "slice": lambda t, begin, size: t[block(t, begin, size)],
    "update_slice": lambda t, update, begin: put(t, block(t, begin, update.shape), update),
    "gather": gather,
    "take_along_axis": take_along_axis,
    "scatter_add": scatter_add,
    "one_hot": lambda t, depth, dtype="float32": F.one_hot(t.long(), depth).to(dtype_named(dtype)),
    "dynamic_partition": lambda t, parts, count: [t[tensor(parts) == i] for i in range(count)],
    "dynamic_stitch": dynamic_stitch,
    "setdiff1d": setdiff1d,
    "invert_permutation": torch.argsort,
    "relu6": F.relu6,
    "leaky_relu": lambda t, slope=0.2: F.leaky_relu(t, slope),
    "softplus": lambda t: F.softplus(t, threshold=50),
    "elu": F.elu,
    "silu": F.silu,
    "gelu": lambda t, approximate=False: F.gelu(t, approximate="tanh" if approximate else "none"),
    "softmax": lambda t, axis=-1: t.softmax(axis),
    "log_softmax": lambda t, axis=-1: t.log_softmax(axis),
    "bias_add": torch.add,
    "dropout": lambda t, rate, training=True: F.dropout(t, rate, bool(training)),
    "embedding_lookup": embedding_lookup,
    "layer_norm": layer_norm,
    "rms_norm": rms_norm,
    "rope": rope,
    "group_norm": group_norm,
    "batch_norm": batch_norm,
    "softmax_cross_entropy": cross_entropy,
    "sparse_softmax_cross_entropy": cross_entropy,
    "sigmoid_cross_entropy": lambda x, y: F.binary_cross_entropy_with_logits(x, y, reduction="none"),
    "attention": attention,
    "conv2d": conv2d,
    "conv1d": conv1d,
    "depthwise_conv2d": depthwise_conv2d,
    "conv2d_transpose": conv2d_transpose,
    "crop_and_resize": crop_and_resize,
    "max_pool": max_pool,
    "avg_pool": avg_pool,
    "resize": resize,
    "clip_by_global_norm": clip_by_global_norm,
}
