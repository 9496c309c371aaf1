"""The launcher, mostly with a train.py that only prints what it was given."""

import itertools
import json
import logging
import re
import shlex
import shutil
import signal
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import timm
import torch
import yaml

from helpers import as_flags, call, checkpoint_of, image_folders, photo, written
from timm_refined import evaluate, fit
from timm_refined.commands.train.train import train_command
from timm_refined.tools.photos.record import RECORD, UNKNOWN, read_record, read_record_file

pytestmark = pytest.mark.usefixtures("here", "float32")
SMALL = ["--size", 16, 16, *as_flags({"embed_dim": 8, "depths": (1,), "num_heads": (1,)})]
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
    written("--data-dir", image_folders(Path("photos"), "ab"), *SMALL, name="scratch")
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
        ("Radeon", [], "--device cuda --amp", "float32"),
        ("mps", [], "--device mps --no-prefetcher", "float32"),
    ],
)
def test_the_device_and_the_precision_suit_the_machine(machine, flags, added, muon, started, monkeypatch, caplog):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": machine == "cpu with bfloat16"})
    monkeypatch.setattr(torch.cuda, "is_available", lambda: machine in ("A100", "T4", "Radeon"))
    monkeypatch.setattr(torch.version, "hip", "6.2" if machine == "Radeon" else None)
    monkeypatch.setattr(torch, "ones", lambda *_, **__: torch.tensor(1))  # the probe
    monkeypatch.setattr(
        torch.cuda, "get_device_capability", lambda _: {"A100": (8, 0), "T4": (7, 5)}.get(machine, (10, 3))
    )
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: machine == "mps")
    argv, config, dtype = started("train", "plain.yaml", *flags)
    assert (argv[3:], dtype) == ([*added.split(), *flags], f"torch.{muon}")
    assert config == {"channels_last": machine != "mps"}
    precision = "bfloat16" if "bfloat16" in added else "float16" if "--amp" in argv else "float32"
    assert f"training on {added.split()[1]}" in caplog.text and f" {precision}" in caplog.text.partition(";")[0]
    assert ("--model-dtype float32" in caplog.text) == ("--amp" in added)


def test_a_default_device_that_does_not_work_gives_one_line(monkeypatch, capsys):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nCompile with...")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", no_kernel)
    assert call("train", "plain.yaml") == 1
    assert capsys.readouterr().err.endswith("no kernel image is available. Try --device cpu.\n")


def test_a_model_is_written_over_only_by_its_own_run_going_on(run, started, capsys):
    other = checkpoint_of(folder="output/other")
    checkpoint_of()
    for flags in ([], ["--resume", other]):
        assert call("train", "run.yaml", *flags) == 1
        assert "add --resume output/run/last.pth.tar" in capsys.readouterr().err
    started("train", "run.yaml", "--resume", "output/run/last.pth.tar")
    started("train", "run.yaml", "--experiment", "again")
    assert Path("output/again", RECORD).read_text() == Path("output/run", RECORD).read_text()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tmp", "recovery_tmp"])
def test_what_a_full_disk_left_of_the_first_save_is_no_checkpoint(name, run, started):
    Path(f"output/run/{name}.pth.tar").write_text("cut short")
    assert started("train", "run.yaml")[0][:3] == ["timm-scripts/train.py", "-c", "run.yaml"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("argv", "rank", "code"),
    [
        (["train", "run.yaml"], "0", 1),
        (["train", "run.yaml"], "1", 0),  # another process of torchrun
        (["train", "run.yaml", "--experiment", "other"], "0", 0),
        (["recipe", "scratch", "--data-dir", "photos", "--out", "run.yaml"], "0", 1),
        (["recipe", "scratch", "--data-dir", "photos", "--out", "other.yaml", "--prepare", "run-photos"], "0", 1),
    ],
    ids=str,
)
def test_a_run_that_is_under_way_keeps_its_folder_and_its_copy(argv, rank, code, run, monkeypatch, capsys):
    with train_command(Path("run.yaml"), []):
        monkeypatch.setenv("RANK", rank)
        assert call(*argv) == code
        assert ("under way" in capsys.readouterr().err) == bool(code)
    assert call(*argv) == 0


def test_the_interval_of_recoveries_follows_the_batch(run, started):
    argv, config, _ = started("train", "run.yaml", "-b", 2, "--grad-accum-steps", 2)
    assert (config["recovery_interval"], argv[argv.index("--recovery-interval") + 1]) == (1, "2")


@pytest.mark.slow
@pytest.mark.parametrize(("forward", "lost_from"), [(1, 0), (7, 3), (9, 3)], ids=["first", "last", "validation"])
def test_ctrl_c_loses_an_epoch_at_most_and_the_printed_command_goes_on(
    forward, lost_from, scripts, monkeypatch, capsys
):
    def press(module, _):
        if hasattr(module, "pretrained_cfg") and next(count) == forward:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setenv("TIMM_SCRIPTS", str(scripts))
    monkeypatch.setattr(logging.getLogger(), "handlers", [])
    monkeypatch.setattr(logging.getLogger(), "level", logging.WARNING)
    written("--data-dir", image_folders(Path("photos"), "ab", 16), "--epochs", 4, *SMALL, name="scratch")
    count, before = itertools.count(1), signal.signal(signal.SIGINT, signal.default_int_handler)
    with torch.nn.modules.module.register_module_forward_pre_hook(press):
        assert call("train", "run.yaml", "--workers", 0) == 130
    signal.signal(signal.SIGINT, before)
    _, *going_on = shlex.split(capsys.readouterr().err.splitlines()[-1])
    assert call(*going_on) == 0
    assert re.search(r"Train: (\d)", capsys.readouterr().err)[1] == str(lost_from)
    assert "None of the scored files" in evaluate("photos", "output/run/model_best.pth.tar").method
    assert list(Path("output/run").glob("recovery*")) == []


def test_a_teacher_that_has_seen_the_held_out_photos_is_named_and_hands_on_its_record(
    run, small_folder, started, caplog
):
    fit("photos/validation", "teacher", small_folder)
    started("train", "run.yaml", "--kd-model-name", "local-dir:teacher")
    assert "local-dir:teacher has trained on 8 of the run's held-out photos" in caplog.text
    assert read_record("teacher") <= read_record(checkpoint_of(kd_model_name="local-dir:teacher"))


def test_a_copy_without_its_list_gives_no_whole_record(run, started):
    planned, _ = read_record_file(Path("output/run", RECORD))
    Path("run-photos/originals.csv").unlink()
    started("train", "run.yaml")
    assert read_record(checkpoint_of()) == planned | {UNKNOWN} != planned


def test_a_resume_does_not_make_a_record_whole(run, started):
    started("train", "run.yaml", "--resume", checkpoint_of(data_dir="elsewhere"))
    assert UNKNOWN in read_record(checkpoint_of(resume="output/run/last.pth.tar"))


def test_a_stopped_run_goes_on_although_photos_were_added_since(run, started):
    photo(9).save("photos/train/a/new.jpg")
    started("train", "run.yaml", "--resume", checkpoint_of())
    assert UNKNOWN not in read_record("output/run/last.pth.tar")


def test_a_printed_run_gets_a_folder_with_its_record(started, capsys):
    assert call("recipe", "scratch", "--data-dir", image_folders(Path("photos"), "ab"), *SMALL) == 0
    Path("a.yaml").write_text(capsys.readouterr().out)
    argv, _, _ = started("train", "a.yaml")
    assert UNKNOWN not in read_record(checkpoint_of("a.yaml", output="output/train", experiment=argv[-1]))


def test_two_bitmaps_of_one_size_that_have_changed_places_are_noticed(capsys):
    image_folders(Path("photos"), "ab")
    for number, label in enumerate("ab"):
        photo(70 + number).save(f"photos/train/{label}/x.bmp")
    written("--data-dir", "photos", *SMALL, name="scratch")
    for number, label in enumerate("ba"):
        photo(70 + number).save(f"photos/train/{label}/x.bmp")
    assert call("train", "run.yaml") == 1
    assert "changed photos in photos: train/a/x.bmp, train/b/x.bmp" in capsys.readouterr().err


def test_the_record_comes_back_after_its_folder_was_deleted(run, started):
    record = Path("output/run", RECORD).read_text()
    shutil.rmtree("output")
    started("train", "run.yaml")
    assert Path("output/run", RECORD).read_text() == record


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda: photo(9).save("photos/train/a/new.jpg"), "new photos in photos: train/a/new.jpg"),
        (lambda: photo(9, (9, 9)).save("photos/train/a/0.jpg"), "changed photos in photos: train/a/0.jpg"),
        (lambda: Path("photos/validation/b/1.jpg").unlink(), "have gone in photos: validation/b/1.jpg"),
        (lambda: Path("photos/train/b").rename("photos/train/c"), "new photos in photos: train/c/0.jpg"),
        (lambda: shutil.rmtree("run-photos/train/a"), "have gone in run-photos: train/a/0.png"),
        (lambda: shutil.rmtree("photos"), "there is no photos here"),
        (lambda: Path("run-photos/originals.csv").write_text("{"), "is damaged"),
    ],
)
def test_photos_that_have_come_or_gone_are_named(change, said, run, capsys):
    change()
    assert call("train", "run.yaml") == 1
    out, err = capsys.readouterr()
    assert (out, said in err, "run recipe again" in err) == ("", True, True)


def test_a_tag_without_a_head_needs_the_number_of_classes(started, capsys):
    written()
    assert call("train", "run.yaml") == 1
    assert "add --num-classes N" in capsys.readouterr().err
    started("train", "run.yaml", "--num-classes", 3)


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
        monkeypatch.setattr("timm_refined.tools.scripts.REPOSITORY", f"http://127.0.0.1:{server.server_port}")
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
    assert capsys.readouterr().err.count(f"downloading http://127.0.0.1:{repository.server_port}/v") == 1


def test_the_variable_names_the_folder(repository, started, monkeypatch):
    monkeypatch.setenv("TIMM_SCRIPTS", "elsewhere")
    assert (started("train", "plain.yaml")[0][0], repository.asked) == ("elsewhere/train.py", [])


@pytest.mark.parametrize(
    "answer", [(404, "", 0), (200, "import os", 999), (200, "<html>", 6), (200, "", 0), (200, '{"a": 1}', 8)], ids=str
)
def test_a_failed_download_names_the_address_and_leaves_no_file(answer, repository, torch_cache, capsys):
    repository.answer = answer
    assert call("train", "plain.yaml") == 1
    error = capsys.readouterr().err.splitlines()[-1]
    assert f"{repository.server_port}/v" in error and "TIMM_SCRIPTS" in error
    assert list(torch_cache.rglob("*")) == []


def test_a_timm_from_git_is_told_before_any_download(repository, monkeypatch, capsys):
    monkeypatch.setattr(timm, "__version__", "1.0.33.dev0")
    assert (call("train", "plain.yaml"), repository.asked) == (1, [])
    assert "no tag" in capsys.readouterr().err


@pytest.mark.slow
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
