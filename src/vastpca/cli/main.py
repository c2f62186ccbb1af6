"""The entry point. Commands import the library only once they run, so that help is instant."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NoReturn

from vastpca import __version__
from vastpca.cli import applying, figures, jobs, questions
from vastpca.cli.arguments import Parser
from vastpca.errors import VastPCAError
from vastpca.options import Options


def _parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="vastpca", description="PCA for data larger than memory, on threads or a Dask cluster."
    )
    parser.add_argument("--version", action="version", version=f"vastpca {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (jobs, questions, applying, figures):
        module.register(commands)
    return parser


def _terminate(number: int, _: object) -> NoReturn:
    # A job queue's SIGTERM unwinds like Ctrl-C: tasks are cancelled and checkpoints stay.
    raise KeyboardInterrupt(number)


def _run(arguments: argparse.Namespace) -> None:
    with ExitStack() as stack:
        if words := getattr(arguments, "storage_options", None):
            from vastpca.sources import locations

            stack.enter_context(locations.using(Options.of(storage_options=words).storage_options))
        arguments.run(arguments)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Labels may be in any script.
    before = signal.signal(signal.SIGTERM, _terminate)
    try:
        _run(arguments)
        sys.stdout.flush()
    except VastPCAError as error:
        print(f"vastpca: error: {error}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt as stop:
        print("vastpca: stopped.", *getattr(stop, "__notes__", ()), file=sys.stderr)
        return 128 + (stop.args[0] if stop.args else signal.SIGINT)
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Keep Python from complaining at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    finally:
        signal.signal(signal.SIGTERM, before)
    return 0
