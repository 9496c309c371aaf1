"""The entry point. Errors that a command's input can cause become one line; any other keeps its traceback."""

import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from ..tools.scripts import run_script
from ..weights.read import WeightsError
from .arguments import make_parser
from .console import plain_messages, say


def _import(module: str) -> None:
    """A module's name, which is sought in the current folder too, or the path of a .py file."""
    file = Path(module) if module.endswith(".py") else None
    if file and not file.is_file():
        raise ImportError(f"cannot import {module}: there is no such file")
    sys.path.insert(0, str(file.parent.absolute()) if file else os.getcwd())
    try:
        imported = import_module(file.stem if file else module)
    except Exception as error:  # the user's code
        raise ImportError(f"cannot import {module}: {type(error).__name__}: {error}") from error
    if file and Path(getattr(imported, "__file__", None) or "").resolve() != file.resolve():
        raise ImportError(f"cannot import {module}: another module is named {file.stem}; rename the file")


def _run(argv: list[str]) -> int:
    """A script's warnings, tracebacks and exit code pass through."""
    try:
        run_script(argv)
    except RuntimeError as error:
        if not str(error).startswith("Unknown model ("):
            raise
        say("error", f"{error}. If it is a variant of yours, put --import MODULE right after the command's name")
        return 1
    return 0


def _dispatch(arguments: dict[str, Any]) -> int:
    command, modules, debug = arguments.pop("command"), arguments.pop("modules"), arguments.pop("debug")
    with ExitStack() as stack:
        try:
            with plain_messages():
                for module in modules:
                    _import(module)
                result = command(**arguments)
                if isinstance(result, int):
                    return result
                script = stack.enter_context(result)
        except BrokenPipeError:  # the reader, such as `head`, has had enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        except torch.OutOfMemoryError as error:
            say("error", f"{str(error).splitlines()[0]} Try --device cpu.")
            return 1
        except (ImportError, OSError, ValueError, WeightsError) as error:
            if debug:
                raise
            say("error", error)
            return 1
        return _run(script)


def main(argv: Sequence[str] | None = None) -> int:
    try:
        return _dispatch(vars(make_parser().parse_args(argv)))
    except KeyboardInterrupt as stop:
        if str(stop):
            say("stopped", stop)
        return 130
