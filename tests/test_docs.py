"""The Python examples of the README and the docs run, and so does the whole way from photos to a deployed file."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import timm
import torch

from helpers import SWIN, code_blocks, image_folders, narrow, photo, succeeded, tiny_imagenet
from timm_refined import publish

ROOT = Path(__file__).parent.parent
DEPLOY = ROOT / "docs" / "deploy.md"
VARIANTS = ROOT / "docs" / "variants.md"
README = ROOT / "README.md"
PAGES = [README, ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def run(language, code, folder):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    argv = ["bash", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
    return succeeded(subprocess.run(argv, cwd=folder, env=environment, capture_output=True, text=True)).stdout


def quicker(code):
    """One epoch at 96 px, where the docs have four at 224."""
    return code.replace("train.py", "train.py --epochs 1 --warmup-epochs 0 --img-size 96 --workers 0")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_within_the_project_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], anchor


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if code_blocks(p, "python") and p not in (DEPLOY, VARIANTS)], ids=lambda page: page.stem
)
def test_the_python_of_a_page_runs_in_order(page, hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    publish(narrow("refined_tiny"), tmp_path / "my-model")
    (tmp_path / "photos").mkdir()
    for index in range(3):
        photo(index).save(f"photos/{index}.jpg")
    if "my_swin.pth" in page.read_text(encoding="utf-8"):
        torch.save(timm.create_model(SWIN).state_dict(), "my_swin.pth")
    names = {}
    for _, code in code_blocks(page, "python"):
        exec(compile(code, page.name, "exec"), names)
    assert "timm_refined" in names


@pytest.mark.slow
def test_the_commands_of_the_readme(hub, scripts, tmp_path):
    """All but the install, which test_package.py runs."""
    for name, target in {"timm-scripts": scripts, "docs": ROOT / "docs"}.items():
        (tmp_path / name).symlink_to(target)
    image_folders(tmp_path / "photos", ["glass", "paper"], 8)
    predict, deploy, explain = (re.sub(r"pip install .*\n", "", code) for _, code in code_blocks(README, "sh"))
    assert run("sh", predict, tmp_path) == code_blocks(README, "text")[0][1]
    assert len(re.findall(r"%  (?:glass|paper)$", run("sh", quicker(deploy), tmp_path), re.MULTILINE)) == 16
    assert run("sh", explain, tmp_path) == "Wrote explain.png\n"


@pytest.mark.slow
def test_the_way_from_photos_to_a_deployed_file(hub, scripts, data, tmp_path):
    (tmp_path / "photos").symlink_to(data / "trashnet")
    shutil.copytree(scripts, tmp_path / "timm-scripts")
    printed = ""
    for language, code in code_blocks(DEPLOY, "sh", "python"):
        code = quicker(code)
        without_torch = f"import sys; sys.modules['torch'] = None\n{code}"
        printed += run(language, code if language == "sh" else without_torch, tmp_path)
    validated = json.JSONDecoder().raw_decode(printed.split("--result")[1].lstrip())[0][0]["validation"]["top1"]
    assert validated > 40  # chance is 17
    assert float(re.search(r"Accuracy: (.*)%", printed)[1]) == pytest.approx(validated, abs=1)
    matrix = [
        [int(n) for n in row.split()] for row in re.findall(r"^[a-z]+ +\d+%((?: +\d+){6})$", printed, re.MULTILINE)
    ]
    assert sum(matrix[i][i] for i in range(6)) / 3 == pytest.approx(validated, abs=1)


@pytest.mark.slow
def test_the_way_from_an_idea_to_a_published_variant(hub, scripts, tmp_path):
    for name, target in {"timm-scripts": scripts, "experiments": ROOT / "experiments", "docs": ROOT / "docs"}.items():
        (tmp_path / name).symlink_to(target)
    tiny_imagenet(tmp_path / "tiny-imagenet-200")
    (_, module), (_, compare), (_, publish), (_, base_size) = code_blocks(VARIANTS, "sh", "python")
    (tmp_path / "my_net.py").write_text(module)
    table = run("sh", compare.replace("--seeds 0 1 2", "--seeds 0"), tmp_path)
    assert re.search(
        r"^\| my_net \| 5\d\d,\d{3} \|.* no test \|", table, re.MULTILINE
    )  # against a base on its own data
    assert re.search(r"%  n\d{8}\n", run("sh", publish, tmp_path))
    assert json.loads((tmp_path / "my-net" / "config.json").read_text())["architecture"] == "my_net"
    classify = """
from PIL import Image
photo = timm.data.create_transform(224)(Image.open("docs/images/grace_hopper.jpg"))
print(timm.data.ImageNetInfo().index_to_description(int(model.eval()(photo[None]).argmax())))
"""
    assert run("python", base_size + classify, tmp_path) == "military uniform\n"
