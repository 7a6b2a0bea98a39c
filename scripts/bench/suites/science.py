"""Linear algebra, Fourier transforms and the median. Vectors are compared without their signs."""

from typing import Any

from workloads import Formula, Shape, Target, Workload

PRIME = 1_000_003


def magnitudes(np: Any, results: Any) -> list[Any]:
    return [np.abs(result) for result in results]


def workloads(target: Target) -> list[Workload]:
    return batched(target) if target.on_gpu else single(target)


def batched(target: Target) -> list[Workload]:
    """In float32, beside cuFFT and cuSOLVER through PyTorch."""

    def lines(length: int) -> Shape:
        return (max(target.extent(1 << 25) // length, 1), length)

    def real(name: str, inputs: list[Shape], rhai: str, torch: Formula) -> Workload:
        return Workload(name, inputs, rhai, torch, peers=("torch",))

    def of_complex(name: str, shape: Shape, rhai: str, torch: Formula, dtype: str = "float32") -> Workload:
        """It has the signals `a`, and `b`, which is one of their lines."""
        return Workload(
            name,
            [shape, shape],
            rhai,
            torch,
            torch_layout=lambda torch, parts: [signals := torch.complex(*parts), signals[0].clone()],
            rhai_layout="let a = variable(complex(a, b)); let b = variable(a[0]);",
            dtype=dtype,
            peers=("torch",),
        )

    def fft(torch: Any, a: Any, b: Any) -> Any:
        return torch.fft.fft(a)

    def filtered(torch: Any, a: Any, b: Any) -> Any:
        return torch.fft.ifft(torch.fft.fft(a) * b)

    def real_filtered(torch: Any, a: Any, b: Any) -> Any:
        return torch.fft.irfft(torch.fft.rfft(a) * torch.fft.rfft(b))

    def of_matrices(name: str, side: int, rhai: str, torch: Formula) -> Workload:
        """It has the positive definite matrices `a`, and a right-hand side `b` for each."""
        count = target.extent(1 << 24) // side**2

        def layout(torch: Any, inputs: list[Any]) -> list[Any]:
            a, b = inputs
            return [a @ a.mT / side + torch.eye(side, device=a.device), b]

        return Workload(
            name,
            [(count, side, side), (count, side, 1)],
            rhai,
            torch,
            torch_layout=layout,
            rhai_layout=f"let a = variable(a @ a.mT / {side} + eye({side}));",
            peers=("torch",),
        )

    images = (target.extent(32), 1024, 1024)
    return [
        *(of_complex("fft", lines(n), "fft(a)", fft) for n in (64, 256, 1000, 1024, 4096, 16384, 1 << 20)),
        of_complex("fft-prime", lines(1009), "fft(a)", fft),
        of_complex("fft-float64", lines(1024), "fft(a)", fft, "float64"),
        of_complex("fft2", images, "fft2(a)", lambda torch, a, b: torch.fft.fft2(a)),
        real("rfft", [lines(4096)], "rfft(a)", lambda torch, a: torch.fft.rfft(a)),
        of_complex("filter", lines(4096), "ifft(fft(a) * b)", filtered),
        real("real-filter", [lines(4096), (4096,)], "irfft(rfft(a) * rfft(b))", real_filtered),
        of_matrices("solve", 8, "solve(a, b)", lambda torch, a, b: torch.linalg.solve(a, b)),
        of_matrices("inv", 32, "inv(a)", lambda torch, a, b: torch.linalg.inv(a)),
        of_matrices("det", 4, "det(a)", lambda torch, a, b: torch.linalg.det(a)),
        of_matrices("cholesky", 16, "cholesky(a)", lambda torch, a, b: torch.linalg.cholesky(a)),
    ]


def single(target: Target) -> list[Workload]:
    """In float64, beside NumPy."""

    def workload(name: str, inputs: list[Shape], rhai: str, python: Formula) -> Workload:
        return Workload(name, inputs, rhai, python, dtype="float64", peers=("numpy",))

    def decomposition(name: str) -> Workload:
        rhai = f"{name}(a).map(|result| abs(result))"
        return workload(name, [square], rhai, lambda np, a: magnitudes(np, getattr(np.linalg, name)(a)))

    side = target.extent(0, 1000)
    square = (side, side)
    image = (target.extent(0, 1024),) * 2
    signal = (target.extent(0, 1 << 20),)
    return [
        workload("solve", [square, (side,)], "solve(a, b)", lambda np, a, b: np.linalg.solve(a, b)),
        workload(
            "cholesky",
            [square],
            f"cholesky(a + 100 * eye({side}))",
            lambda np, a: np.linalg.cholesky(a + 100 * np.eye(side)),
        ),
        *map(decomposition, ["qr", "eigh", "svd"]),
        workload("fft", [signal], "fft(a)", lambda np, a: np.fft.fft(a)),
        workload("fft-prime", [(target.extent(0, PRIME),)], "fft(a)", lambda np, a: np.fft.fft(a)),
        workload("fft2", [image], "fft2(a)", lambda np, a: np.fft.fft2(a)),
        workload("median", [signal], "median(a)", lambda np, a: np.median(a)),
    ]
