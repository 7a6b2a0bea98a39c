"""scripts/fashion_mnist.rhai in eager PyTorch, with the data on the device. Time each as a whole process."""

import argparse
import gzip
import importlib
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

torch: Any = importlib.import_module("torch")
BATCH = 128


def read(folder: Path, part: str, device: str) -> tuple[Any, Any]:
    def values(name: str, header: int) -> Any:
        data = bytearray(gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes()))
        return torch.from_numpy(np.frombuffer(data, np.uint8, offset=header)).to(device)

    return values("images-idx3", 16).reshape(-1, 1, 28, 28), values("labels-idx1", 8).long()


def network() -> Any:
    nn = torch.nn
    layers = nn.Sequential(
        *(nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Dropout(0.25), nn.Linear(7 * 7 * 64, 128), nn.ReLU()),
        *(nn.Dropout(0.25), nn.Linear(128, 10)),
    )
    for parameter in layers.parameters():
        (nn.init.xavier_uniform_ if parameter.ndim > 1 else nn.init.zeros_)(parameter)
    return layers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("epochs", nargs="?", type=int, default=4)
    parser.add_argument("--gpu", action="store_true")
    options = parser.parse_args()
    device = "cuda" if options.gpu else "cpu"
    torch.backends.cudnn.allow_tf32 = False
    torch.manual_seed(1)

    images, labels = read(options.folder, "train", device)
    model, steps = network().to(device), len(images) // BATCH
    optimizer = torch.optim.Adam(model.parameters(), lr=0.002)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.7 ** (1 / steps))
    for epoch in range(options.epochs):
        start, losses = time.perf_counter(), []
        for rows in torch.randperm(len(images), device=device)[: steps * BATCH].reshape(steps, BATCH):
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(images[rows] / 255), labels[rows])
            loss.backward()
            optimizer.step()
            schedule.step()
            losses.append(loss.detach())
        with tempfile.TemporaryFile() as checkpoint:
            torch.save([model.state_dict(), optimizer.state_dict()], checkpoint)
        print(
            f"epoch {epoch + 1}: loss {torch.stack(losses).mean():.4f}, {time.perf_counter() - start:.2f} s"
        )

    images, labels = read(options.folder, "t10k", device)
    with torch.no_grad():
        guesses = torch.cat([model.eval()(part / 255).argmax(-1) for part in images.split(1000)])
    print(f"accuracy: {(guesses == labels).float().mean():.4f}")


if __name__ == "__main__":
    main()
