"""Turns declared options into flags, and parsed flags back into keyword arguments."""

import argparse
from collections.abc import Collection
from typing import Any

from vastpca.options import SPECS, Options, flag


def add_options(parser: argparse.ArgumentParser, wanted: Collection[str]) -> None:
    """Add the options with these names, or in these groups."""
    groups: dict[str, Any] = {}
    for name, spec in SPECS.items():
        if not spec.on_command_line or (name not in wanted and spec.group not in wanted):
            continue
        if spec.group not in groups:
            groups[spec.group] = parser.add_argument_group(spec.group)
        flags = [spec.short, flag(name)] if spec.short else [flag(name)]
        add, default = groups[spec.group].add_argument, getattr(Options, name)
        if spec.metavar or spec.choices:
            text = spec.help if default is None else f"{spec.help} (default: {default})"
            add(*flags, metavar=spec.metavar or "|".join(spec.choices), help=text)
        else:
            add(*flags, action="store_const", const=True, help=spec.help)


def list_of(item: str, about: str) -> dict[str, Any]:
    """The settings of a flag whose items are parted by spaces or commas, and that may repeat."""
    return {"action": _Items, "nargs": "+", "default": [], "metavar": item, "help": about}


class _Items(argparse.Action):
    def __call__(self, parser: Any, given: Any, words: Any, option_string: Any = None) -> None:
        items = [item for word in words for item in word.split(",") if item]
        setattr(given, self.dest, getattr(given, self.dest) + items)


def given_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The options that the user typed."""
    typed = vars(arguments).items()
    return {name: value for name, value in typed if name in SPECS and value is not None}
