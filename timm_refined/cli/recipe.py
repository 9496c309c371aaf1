"""Print a config for timm's train.py -c, or list them."""

import argparse

from ..recipes import recipes
from .console import with_messages


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", choices=list(recipes()), metavar="NAME", help="leave out to list the names")


@with_messages
def execute(args: argparse.Namespace) -> int:
    if args.name:
        print(recipes()[args.name], end="")
    else:
        for name, text in recipes().items():
            print(f"{name:22}{text.splitlines()[0].removeprefix('# ')}")
    return 0
