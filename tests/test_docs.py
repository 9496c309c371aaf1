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

from helpers import ROOT, SWIN, code_blocks, image_folders, narrow, photo, printed_results, succeeded, tiny_imagenet
from timm_refined import publish

DEPLOY = ROOT / "docs" / "deploy.md"
VARIANTS = ROOT / "docs" / "variants.md"
README = ROOT / "README.md"
PAGES = [README, ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def run(language, code, folder):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    argv = ["bash", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
    return succeeded(subprocess.run(argv, cwd=folder, env=environment, capture_output=True, text=True)).stdout


def quicker(code):
    """One epoch a round, and fine-tuning at 96 px, where the docs have 224."""
    code = code.replace("--model winter_vit_tiny", "--size 96 96 --model winter_vit_tiny")
    return code.replace("--data-dir", "--epochs 1 --data-dir").replace("train.py", "train.py --workers 0")


def logged_and_evaluated(printed):
    """The accuracy that train.py gave for each run, and that each evaluation gave."""
    results = printed_results(printed)
    evaluated = re.findall(r"^Accuracy: ([\d.]+)%", printed, re.MULTILINE)
    return [round(best["validation"]["top1"], 1) for best, *_ in results], [float(score) for score in evaluated]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_within_the_project_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], anchor


def test_the_public_workflow_downloads_timms_scripts_as_the_manual_says():
    (_, download), *_ = code_blocks(ROOT / "docs" / "training.md", "sh")
    assert download in (ROOT / ".github" / "workflows" / "tests.yml").read_text()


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
    predict, *flows, explain = (re.sub(r"pip install .*\n", "", code) for _, code in code_blocks(README, "sh"))
    assert run("sh", predict, tmp_path) == code_blocks(README, "text")[0][1]
    logged, evaluated = logged_and_evaluated(run("sh", quicker("".join(flows)), tmp_path))
    assert len(logged) == 2
    assert evaluated == logged
    assert run("sh", explain, tmp_path) == "Wrote explain.png\n"


@pytest.mark.slow
def test_the_way_from_photos_to_a_deployed_file(hub, scripts, data, tmp_path):
    (tmp_path / "photos").symlink_to(data / "trashnet")
    shutil.copytree(scripts, tmp_path / "timm-scripts")
    *commands, (_, script) = code_blocks(DEPLOY, "sh", "python")
    (first, second), evaluated = logged_and_evaluated(
        run("sh", quicker("".join(code for _, code in commands)), tmp_path)
    )
    assert min(first, second) > 40  # chance is 17
    assert evaluated == [first]
    assert (tmp_path / "mistakes.png").exists()
    accuracy = """
likeliest = [max(probabilities, key=probabilities.get) for probabilities in map(classify, paths)]
print(100 * np.mean(np.array(likeliest) == [path.parent.name for path in paths]))
"""
    printed = run("python", f"import sys; sys.modules['torch'] = None\n{script}{accuracy}", tmp_path)
    assert float(printed.splitlines()[-1]) == pytest.approx(second, abs=1)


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
