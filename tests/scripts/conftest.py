import sys
from importlib import import_module

import pytest

from helpers import ROOT, table_rows


@pytest.fixture
def script(monkeypatch):
    """Import a script as Python does when it runs it, with its siblings in reach."""
    for folder in ("benchmarks", "experiments"):
        monkeypatch.syspath_prepend(ROOT / folder)
    return import_module


@pytest.fixture
def table(monkeypatch, capsys):
    """Run a script's `main`, and return the cells of the rows that it prints, without rules."""

    def table(module, *argv):
        monkeypatch.setattr(sys, "argv", [module.__file__, *map(str, argv)])
        module.main()
        return table_rows(capsys.readouterr().out)

    return table
