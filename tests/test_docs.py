"""The Python examples of the README and the docs run, and so does the whole way from photos to a deployed file."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import timm
import torch

from helpers import (
    ROOT,
    SWIN,
    code_blocks,
    image_folders,
    listed,
    narrow,
    photo,
    printed_results,
    succeeded,
    tiny_imagenet,
)
from timm_refined import publish

GUIDE = ROOT / "docs" / "guide.md"
VARIANTS = ROOT / "docs" / "variants.md"
README = ROOT / "README.md"
PAGES = [README, ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def run(language, code, folder):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    argv = ["bash", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
    return succeeded(subprocess.run(argv, cwd=folder, env=environment, capture_output=True, text=True)).stdout


def quicker(code):
    """One epoch a round, and 96 px where the docs have 224."""
    code = re.sub(r"(fit photos|fit run-photos|finetune --data-dir photos)", r"\1 --size 96 96", code)
    code = code.replace("--data-dir photos", "--data-dir photos --epochs 1")
    return re.sub(r"(timm-refined train .*)", r"\1 --workers 0 --model-dtype float32", code)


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


@pytest.mark.parametrize("has_stopped", [False, True])
def test_the_slurm_script_resumes_only_where_there_is_a_checkpoint(has_stopped, tmp_path):
    ((_, script),) = code_blocks(ROOT / "docs" / "training.md", "bash")
    (tmp_path / "output" / "run").mkdir(parents=True)
    if has_stopped:
        (tmp_path / "output" / "run" / "last.pth.tar").touch()
    stand_ins = 'torchrun() { echo "$@"; kill -USR1 $$; }; scontrol() { echo "$@"; exit; }; SLURM_JOB_ID=7\n'
    started, requeued = run("sh", stand_ins + script, tmp_path).splitlines()
    assert started.endswith("train run.yaml" + " --resume output/run/last.pth.tar" * has_stopped)
    assert requeued == "requeue 7"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if code_blocks(p, "python") and p not in (GUIDE, VARIANTS)], ids=lambda page: page.stem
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
    """All but the install, which test_package.py runs, and those that need ImageNet or the user's own repository."""
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    image_folders(tmp_path / "photos", ["glass", "paper"], 8)
    photo().save(tmp_path / "new.jpg")
    _, _, _, first_job, explain = (code for _, code in code_blocks(README, "sh"))
    printed = run("sh", quicker(first_job), tmp_path)
    assert re.search(
        r"^Accuracy: .* of 16 photos.*^new.jpg\n +[\d.]+%  (glass|paper)$.*^Wrote model.onnx", printed, re.S | re.M
    )
    assert run("sh", explain, tmp_path) == "Wrote explain.png\n"


@pytest.mark.slow
def test_the_way_to_distil(hub, scripts, tmp_path):
    image_folders(tmp_path / "photos", ["glass", "paper"], 8)
    *_, (_, commands) = code_blocks(ROOT / "docs" / "training.md", "sh")
    (epochs,) = printed_results(run("sh", quicker(commands), tmp_path))
    assert "teacher" in (tmp_path / "output" / "student" / "args.yaml").read_text()
    assert epochs[0]["train"]["loss"] > 0


@pytest.mark.slow
def test_the_way_from_photos_to_a_deployed_file(hub, scripts, data, tmp_path):
    (tmp_path / "photos").symlink_to(data / "trashnet" / "validation")  # which has only class folders
    photo().save(tmp_path / "new.jpg")
    *commands, (_, script) = code_blocks(GUIDE, "sh", "python")
    (first, second), (fitted, evaluated, frozen, frozen_again) = logged_and_evaluated(
        run("sh", quicker("".join(code for _, code in commands)), tmp_path)
    )
    assert min(fitted, first, second) > 40  # chance is 17
    assert (evaluated, frozen_again) == (first, pytest.approx(frozen, abs=2))
    assert (tmp_path / "mistakes.png").exists()
    accuracy = f"""
from pathlib import Path
paths = [Path(path) for path in {sorted(listed("validation", tmp_path / "second-photos"))}]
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
