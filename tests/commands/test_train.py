"""The launcher, mostly with a train.py that only prints what it was given."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import timm
import torch
import yaml

from helpers import call, image_folders, photo, written
from timm_refined.tools import scripts
from timm_refined.tools.photos.record import RECORD

pytestmark = pytest.mark.usefixtures("here", "float32")
ECHO = """
import json, sys, torch, yaml
from timm.optim import muon
config = yaml.safe_load(open(sys.argv[2])) if sys.argv[1:2] == ["-c"] else None
print(json.dumps([sys.argv, config, str(muon.zeropower_via_newtonschulz(torch.eye(4), 1, [(1, 0, 0)]).dtype)]))
"""


@pytest.fixture(autouse=True)
def echo(here, monkeypatch):
    monkeypatch.delenv("TIMM_SCRIPTS", raising=False)
    monkeypatch.setattr("sys.argv", [])
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    Path("timm-scripts").mkdir()
    Path("timm-scripts/train.py").write_text(ECHO)
    Path("plain.yaml").write_text("channels_last: true")


@pytest.fixture
def started(capsys):
    def started(*argv):
        assert call(*argv) == 0
        return json.loads(capsys.readouterr().out)

    return started


@pytest.fixture
def run(capsys):
    written("--data-dir", image_folders(Path("photos"), "ab"), name="scratch")
    capsys.readouterr()


@pytest.mark.parametrize(
    ("machine", "flags", "added", "muon"),
    [
        ("cpu", [], "--device cpu", "float32"),
        ("cpu with bfloat16", ["--epochs", "3"], "--device cpu --amp --amp-dtype bfloat16", "bfloat16"),
        ("cpu with bfloat16", ["--model-dtype", "float32"], "--device cpu", "bfloat16"),
        ("cpu with bfloat16", ["--model", "two words"], "--device cpu --amp --amp-dtype bfloat16", "bfloat16"),
        ("A100", [], "--device cuda --amp --amp-dtype bfloat16", "bfloat16"),
        ("A100", ["--amp"], "--device cuda", "bfloat16"),
        ("A100", ["--device=cpu"], "--device cpu", "float32"),
        ("T4", [], "--device cuda --amp", "float32"),
        ("mps", [], "--device mps --no-prefetcher", "float32"),
    ],
)
def test_the_device_and_the_precision_suit_the_machine(machine, flags, added, muon, started, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": machine == "cpu with bfloat16"})
    monkeypatch.setattr(torch.cuda, "is_available", lambda: machine in ("A100", "T4"))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 0) if machine == "A100" else (7, 5))
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: machine == "mps")
    argv, config, dtype = started("train", "plain.yaml", *flags)
    assert (argv[3:], dtype) == ([*added.split(), *flags], f"torch.{muon}")
    assert config == {"channels_last": machine != "mps"}


def test_a_model_is_written_over_only_by_its_own_run_going_on(run, started, capsys):
    Path("output/run/last.pth.tar").touch()
    assert call("train", "run.yaml") == 1
    assert "add --resume output/run/last.pth.tar" in capsys.readouterr().err
    started("train", "run.yaml", "--resume", "output/run/last.pth.tar")
    started("train", "run.yaml", "--experiment", "again")
    assert Path("output/again", RECORD).read_text() == Path("output/run", RECORD).read_text()


def test_the_record_comes_back_after_its_folder_was_deleted(run, started):
    record = Path("output/run", RECORD).read_text()
    shutil.rmtree("output")
    started("train", "run.yaml")
    assert Path("output/run", RECORD).read_text() == record


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda: photo(9).save("photos/train/a/new.jpg"), "new photos in photos: train/a/new.jpg"),
        (lambda: photo(9, (9, 9)).save("photos/train/a/0.jpg"), "changed photos in photos: train/a/0.jpg"),
        (lambda: Path("photos/validation/b/1.jpg").unlink(), "have gone in photos: validation/b/1.jpg"),
        (lambda: Path("photos/train/b").rename("photos/train/c"), "new classes in photos: train/c"),
        (lambda: shutil.rmtree("run-photos/train/a"), "classes that have gone in run-photos: train/a"),
        (lambda: shutil.rmtree("photos"), "there is no photos here"),
        (lambda: Path("run-photos.lock").write_text("{"), "is damaged"),
    ],
)
def test_photos_that_have_come_or_gone_are_named(change, said, run, capsys):
    change()
    assert call("train", "run.yaml") == 1
    out, err = capsys.readouterr()
    assert (out, said in err, "run recipe again" in err) == ("", True, True)


@pytest.mark.parametrize("text", [None, "", "a: [", "- a"])
def test_a_file_that_is_no_config_gives_one_line(text, capsys):
    if text is not None:
        Path("a.yaml").write_text(text)
    assert call("train", "a.yaml") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "a.yaml" in line


@pytest.fixture
def repository(monkeypatch):
    """timm's repository on this machine. Its `answer` is a status, a body and a length."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            status, body, length = server.answer
            self.send_response(status)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    shutil.move("timm-scripts", "elsewhere")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.answer = [], (200, ECHO, len(ECHO))
        monkeypatch.setattr(scripts, "REPOSITORY", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("argv", "script"), [(["train", "plain.yaml"], "train.py"), (["run", "validate.py"], "validate.py")]
)
def test_a_script_is_downloaded_once_at_the_tag_of_the_installed_timm(argv, script, repository, capsys):
    assert call(*argv) == call(*argv) == 0
    assert repository.asked == [f"/v{timm.__version__}/{script}"]
    assert capsys.readouterr().err == f"timm-refined: note: downloading {scripts.REPOSITORY}{repository.asked[0]}\n"


def test_the_variable_names_the_folder(repository, started, monkeypatch):
    monkeypatch.setenv("TIMM_SCRIPTS", "elsewhere")
    assert (started("train", "plain.yaml")[0][0], repository.asked) == ("elsewhere/train.py", [])


@pytest.mark.parametrize("answer", [(404, "", 0), (200, "import os", 999), (200, "<html>", 6)], ids=str)
def test_a_failed_download_names_the_address_and_leaves_no_file(answer, repository, torch_cache, capsys):
    repository.answer = answer
    assert call("train", "plain.yaml") == 1
    error = capsys.readouterr().err.splitlines()[-1]
    assert scripts.REPOSITORY in error and "TIMM_SCRIPTS" in error
    assert list(torch_cache.rglob("*")) == []


def test_an_imagenet_run_takes_1024_images_a_step_and_has_a_fixed_folder(capsys, monkeypatch):
    for gpus, command in [
        (0, "timm-refined train a.yaml --grad-accum-steps 4"),
        (2, "torchrun --nproc-per-node 2 -m timm_refined train a.yaml --grad-accum-steps 2"),
        (8, "torchrun --nproc-per-node 4 -m timm_refined train a.yaml"),
    ]:
        monkeypatch.setattr(torch.cuda, "device_count", lambda gpus=gpus: gpus)
        assert call("recipe", "refined_tiny", "--out", "a.yaml") == 0
        assert f"train: {command} --data-dir PHOTOS" in capsys.readouterr().err
    run = yaml.safe_load(Path("a.yaml").read_text())
    assert (run["output"], run["experiment"], run["batch_size"]) == ("output", "a", 256)
