"""What every part of a run needs to know."""

from dataclasses import dataclass
from pathlib import Path

from workloads import Target


@dataclass(frozen=True)
class Settings:
    target: Target
    binary: str
    folder: Path
    """Holds the inputs, and is removed afterwards."""
    seconds: float
    """Of one sample."""
    jobs: int

    @property
    def command(self) -> list[str]:
        return [self.binary, "--device", "/gpu:0" if self.target.on_gpu else "/cpu:0"]
