import json

import pytest
import torch

from helpers import NARROW, as_flags, call, command, image_folders, narrow, printed_results, succeeded


@pytest.mark.slow
def test_the_script_gets_its_arguments_its_siblings_and_our_models_and_sets_the_exit_code(tmp_path):
    (tmp_path / "sibling.py").write_text("CODE = 7")
    (tmp_path / "script.py").write_text(
        "import json, sys, timm, sibling\n"
        "print(json.dumps([__name__, sys.argv, timm.is_model('refined_tiny')]))\n"
        "sys.exit(sibling.CODE)"
    )
    argv = [str(tmp_path / "script.py"), "--", "--help", "-h", "--version", "two words", "", "$HOME"]
    result = command("run", *argv)
    assert result.returncode == 7
    assert json.loads(result.stdout) == ["__main__", argv, True]


@pytest.mark.parametrize("argv", [[], ["absent.py", "--help"]])
def test_a_missing_script_is_one_message(argv, capsys):
    assert call("run", *argv) == 2
    assert "one of train.py, validate.py" in capsys.readouterr().err


@pytest.mark.slow
def test_inference_py(scripts, tmp_path):
    images = image_folders(tmp_path, ["a"]) / "validation"
    checkpoint = tmp_path / "model.pth"
    torch.save(narrow("refined_tiny").state_dict(), checkpoint)
    flags = ["--data-dir", images, "--device", "cpu", "--workers", 0, "--results-file", tmp_path / "results"]
    flags += ["--model", "refined_tiny", "--num-classes", 10, "--checkpoint", checkpoint, *as_flags(NARROW)]
    succeeded(command("run", scripts / "inference.py", *flags))
    assert [line.split(",")[0] for line in (tmp_path / "results.csv").read_text().split()[1:]] == [
        f"{index}.jpg" for index in range(4)
    ]


@pytest.mark.slow
def test_benchmark_py(scripts):
    flags = ["--model", "winter_vit_tiny", "--device", "cpu", "--batch-size", 2, "--img-size", 64, "--bench", "both"]
    flags += ["--num-warm-iter", 1, "--num-bench-iter", 5, *as_flags(NARROW)]
    result = printed_results(succeeded(command("run", scripts / "benchmark.py", *flags)).stdout)[0]
    assert result["infer_samples_per_sec"] > 0
    assert result["train_samples_per_sec"] > 0
