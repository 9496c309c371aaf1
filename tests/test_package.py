import ast
import json
import os
import re
import subprocess
import sys
from importlib.metadata import requires
from importlib.util import resolve_name

import pytest

from helpers import ROOT, succeeded

PACKAGE = ROOT / "timm_refined"
# A module imports from its own subpackage and from lower tiers.
TIERS = {"layers": 1, "recipes": 1, "weights": 2, "models": 3, "tools": 4, "commands": 5, "cli": 6}
TIERS |= {"__init__": 7, "__main__": 7}


def run(*argv, **kwargs):
    return succeeded(subprocess.run(list(map(str, argv)), capture_output=True, text=True, **kwargs)).stdout


@pytest.mark.slow
def test_importing_loads_only_what_building_a_model_needs():
    loaded = run(sys.executable, "-c", "import sys, timm_refined; print(*sys.modules)").split()
    assert "timm_refined.models.refined" in loaded
    unneeded = ("matplotlib", "timm_refined.tools", "timm_refined.commands", "timm_refined.cli")
    assert [name for name in loaded if name.startswith(unneeded)] == []


def imports_of(source, package):
    """Every imported name in full, however it is spelt."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def wrong_imports(source, path):
    own = path.parts[1].removesuffix(".py")
    for name in imports_of(source, ".".join(path.parent.parts)):
        top, other = [*name.split("."), ""][:2]
        upwards = top == "timm_refined" and other != own and 0 < TIERS.get(other, 0) >= TIERS.get(own, 0)
        if upwards or (top in ("timm", "torch") and re.search(r"\._[^_]", name)):
            yield name


def test_only_public_names_are_imported_and_imports_point_one_way():
    for path in PACKAGE.rglob("*.py"):
        assert list(wrong_imports(path.read_text(), path.relative_to(ROOT))) == [], path


def test_every_import_is_a_declared_dependency():
    declared = {re.match(r"[\w-]+", line)[0].lower().replace("-", "_") for line in requires("timm-refined")}
    distribution_of = {"PIL": "pillow", "yaml": "pyyaml"}
    for path in PACKAGE.rglob("*.py"):
        names = imports_of(path.read_text(), ".".join(path.relative_to(ROOT).parent.parts))
        packages = {name.partition(".")[0] for name in names} - sys.stdlib_module_names
        assert {distribution_of.get(name, name) for name in packages} <= declared, path


@pytest.mark.parametrize("kind", ["wheel", "git"])
@pytest.mark.slow
def test_an_install_outside_the_checkout_classifies_a_photo(kind, hub, tmp_path):
    if kind == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
        (requirement,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        requirement = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this copy is not a git checkout")
    site = tmp_path / "site"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", site, requirement)
    for pattern in ("py.typed", "recipes/*.yaml", "weights/adapters/*"):
        assert (
            {p.name for p in (site / "timm_refined").glob(pattern)} == {p.name for p in PACKAGE.glob(pattern)} != set()
        )
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert str(site) in run(
        sys.executable, "-c", "import importlib.util as u; print(u.find_spec('timm_refined'))", **outside
    )
    line = run(site / "bin" / "timm-refined", "predict", "--json", ROOT / "docs/images/grace_hopper.jpg", **outside)
    assert json.loads(line)["predictions"][0]["label"] == "military uniform"


def test_no_command_imports_another():
    for path in (PACKAGE / "commands").rglob("*.py"):
        names = imports_of(path.read_text(), ".".join(path.relative_to(ROOT).parent.parts))
        imported = {name.split(".")[2] for name in names if name.startswith("timm_refined.commands.")}
        assert imported <= {path.relative_to(PACKAGE).parts[1].removesuffix(".py")}, path
