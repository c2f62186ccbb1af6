"""Turns declared options into flags, and parsed flags back into keyword arguments."""

import argparse
from collections.abc import Collection
from functools import partial
from typing import Any

from vastpca.options import SPECS, Options, flag

_SHORT_LIST = 30


class Parser(argparse.ArgumentParser):
    """It refuses a flag that is given twice, where argparse would drop the first value."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.register("action", None, _Once)


class _Once(argparse.Action):
    def __call__(self, parser: Any, given: Any, value: Any, option_string: Any = None) -> None:
        seen = vars(given).setdefault("_seen", {})
        if seen.setdefault(self.dest, value) != value:
            parser.error(f"{option_string} is given twice, but takes one value. Keep one.")
        setattr(given, self.dest, value)


def add_options(parser: argparse.ArgumentParser, wanted: Collection[str]) -> None:
    """Add the options with these names, or in these groups. In a long list, common ones lead."""
    specs = {n: s for n, s in SPECS.items() if s.on_command_line and {n, s.group} & set(wanted)}
    groups: dict[str, Any] = {}
    if leads := len(specs) > _SHORT_LIST:
        groups["common"] = parser.add_argument_group("common")
    for name, spec in sorted(specs.items(), key=lambda item: not (leads and item[1].short)):
        title = "common" if leads and spec.common else spec.group
        if title not in groups:
            groups[title] = parser.add_argument_group(title)
        flags = [spec.short, flag(name)] if spec.short else [flag(name)]
        add, default = (
            partial(groups[title].add_argument, *flags, dest=name),
            getattr(Options, name),
        )
        if spec.metavar or spec.choices:
            text = spec.help if default in (None, ()) else f"{spec.help} (default: {default})"
            metavar, action = (
                spec.metavar or "|".join(spec.choices),
                "append" if spec.repeats else None,
            )
            add(action=action, metavar=metavar, help=text + "; may repeat" * spec.repeats)
        else:
            add(action="store_const", const=True, help=spec.help)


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
