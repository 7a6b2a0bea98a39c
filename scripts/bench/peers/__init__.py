"""The libraries that tensorsh is measured against. Each is used only if it is installed."""

import importlib.util

LIBRARIES = ("numpy", "torch", "jax")
LIBRARY_OF = {
    "numpy": "numpy",
    "torch": "torch",
    "torch.compile": "torch",
    "torch graph": "torch",
    "jax": "jax",
}
COMPILING = ("torch.compile", "jax")


def installed() -> list[str]:
    return [name for name in LIBRARIES if importlib.util.find_spec(name)]
