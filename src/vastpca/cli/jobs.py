"""The commands that read data: fit, inspect and convert."""

from typing import Any


def register(commands: Any) -> None:
    pass
