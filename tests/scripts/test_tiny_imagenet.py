import shutil

import pytest
import timm

from helpers import ROOT, narrow, tiny_imagenet
from timm_refined import register_variant


@pytest.fixture
def module(script, monkeypatch):
    module = script("tiny_imagenet")
    small = module.RECIPE["model_kwargs"] | {"embed_dim": 8, "depths": [2], "num_heads": [1]}
    monkeypatch.setattr(module, "RECIPE", module.RECIPE | {"model_kwargs": small, "batch_size": 2})
    return module


@pytest.fixture
def results(script, tmp_path):
    """Writes the runs of an experiment of ten epochs, from each row's time of a step and final scores."""
    module = script("tiny_imagenet_results")

    def results(rows, data="d", recipe="r", rate=0.1):
        for row, (step, scores) in rows.items():
            for seed, score in enumerate(scores):
                curve = [score * epoch / 10 for epoch in range(1, 11)]
                module.append_run(
                    tmp_path / "r.csv", module.Run(row, seed, data, recipe, 10, rate, 9, 0.1, "a, b", step, 1, curve)
                )
        return tmp_path / "r.csv"

    return results


def test_every_second_class_is_arranged_and_the_held_out_photos_are_not_fitted(module, tmp_path):
    module.arrange(tiny_imagenet(tmp_path / "published", 4), tmp_path / "data")
    files = {split.name: {f"{p.parent.name}/{p.name}" for p in split.glob("*/*")} for split in tmp_path.glob("data/*")}
    assert files["validation"] == {"n00000000/val_3.JPEG", "n00000002/val_1.JPEG"}
    assert len(files["train"]) == len(files["fit"]) + len(files["held-out"]) == 4
    assert files["train"] == files["fit"] | files["held-out"]


@pytest.mark.slow
def test_a_stopped_run_continues_and_a_finished_one_is_not_repeated(module, table, scripts, tmp_path, monkeypatch):
    """The first train.py gets Ctrl-C after one epoch, upon which it ends with success."""
    (tmp_path / "stopping.py").write_text(
        "import runpy, timm.utils\n"
        "def save(*args, save=timm.utils.CheckpointSaver.save_checkpoint, **kwargs):\n"
        "    save(*args, **kwargs)\n"
        "    raise KeyboardInterrupt\n"
        "timm.utils.CheckpointSaver.save_checkpoint = save\n"
        f"runpy.run_path({str(scripts / 'train.py')!r}, run_name='__main__')"
    )
    out = tmp_path / "out"
    argv = [
        tiny_imagenet(tmp_path / "published", 4),
        out,
        "--rows",
        "HLSA alone, second reading",
        "--seeds",
        5,
        "--epochs",
        2,
    ]
    with pytest.raises(SystemExit, match="was stopped"):
        table(module, tmp_path / "stopping.py", *argv)
    rows = table(module, scripts / "train.py", *argv)
    log = out / "hlsa-alone-second-reading-2-epochs-seed-5.log"
    assert [log.read_text().count(f"Train: {epoch} [   0/") for epoch in (0, 1)] == [1, 1]
    assert rows[1][0] == "HLSA alone, second reading"
    (run,) = module.read_runs(out / "results.csv")
    assert (run.data[:24], run.recipe[:16], len(run.top1)) == ("2 classes, 4 + 2 photos,", "2 epochs, flips,", 2)
    shutil.rmtree(log.with_suffix(""))
    assert table(module, "no train.py", *argv) == rows


@pytest.mark.slow
def test_a_run_in_bfloat16_trains_so_and_says_so(module, table, scripts, tmp_path, monkeypatch):
    argv = [tiny_imagenet(tmp_path / "published", 4), tmp_path, "--rows", "Swin", "--seeds", 0, "--epochs", 1]
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")  # compiling would take minutes
    table(module, scripts / "train.py", *argv, "--bfloat16", "--compile")
    log = (tmp_path / "swin-1-epochs-seed-0.log").read_text()
    assert "Training in mixed precision" in log and "backend=inductor" in log
    assert module.read_runs(tmp_path / "results.csv")[0].hardware.endswith(", bfloat16, compiled")


def test_the_control_gets_the_time_of_the_slowest_model(module, results):
    def control_epochs(path):
        return module.control_epochs(module.experiments(module.read_runs(path))["d", "r"], 10)

    path = results({"Refined": (1.31, [30])})
    with pytest.raises(SystemExit, match="Run those first"):
        control_epochs(path)
    path.write_text(path.read_text().rstrip())  # as some editors save it
    assert control_epochs(results({"WINter-ViT": (1.1, [30])})) == 14


def test_the_table_gives_the_gain_and_its_test(script, table, results, tmp_path):
    path = results({"Refined": (1.2, [32, 36]), "Swin": (1, [29, 30, 31]), "once": (1, [20])})
    _, swin, refined, once = table(script("tiny_imagenet_report"), path, tmp_path / "a.png")
    assert swin[2:] == ["1.00", "29.0, 30.0, 31.0", "30.0", "", ""]
    # The error is sqrt((2 + 8) / 3 * (1 / 2 + 1 / 3)), so t is 2.4 with 3 degrees of freedom.
    assert refined[2:] == ["1.20", "32.0, 36.0", "34.0", "+4.0 ± 1.7", "0.096"]
    assert once[5:] == ["-10.0", "no test"]
    assert (tmp_path / "a.png").exists()


@pytest.mark.parametrize(("t", "freedom"), [(12.706, 1), (2.776, 4), (-2.228, 10)])
def test_the_critical_values_of_students_t(script, t, freedom):
    assert script("tiny_imagenet_results").two_sided_p(t, freedom) == pytest.approx(0.05, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("other", [{"data": "3 classes"}, {"recipe": "40 epochs"}], ids=str)
def test_unlike_runs_are_never_compared(script, table, results, tmp_path, other):
    results({"Swin": (1, [29, 30])})
    *_, header, mine = table(
        script("tiny_imagenet_report"), results({"mine": (1, [60, 61])}, **other), tmp_path / "a.png"
    )
    assert (header[-1], mine[0], mine[-1]) == ("Mean", "mine", "60.5")


def test_each_experiment_is_drawn_apart(script, results, tmp_path, monkeypatch):
    report, figures = script("tiny_imagenet_report"), []
    monkeypatch.setattr(report.Figure, "savefig", lambda figure, *args, **kwargs: figures.append(figure))
    results({"Swin": (1, [29]), "Refined": (1, [30, 32])})
    runs = report.read_runs(results({"Swin": (1, [50]), "mine": (1, [60])}, data="3 classes"))
    report.report(runs, tmp_path / "a.png")
    drawn = [(axes.get_title(), [line.get_ydata()[-1] for line in axes.lines]) for axes in figures[0].axes]
    assert drawn == [("Data: d.\nRecipe: r.", [29, 31]), ("Data: 3 classes.\nRecipe: r.", [50, 60])]


def test_a_variant_keeps_its_own_size(module):
    register_variant("its_own_size", "refined_tiny", embed_dim=24)
    settings = module.model_settings("its_own_size")
    assert timm.create_model(settings["model"], **settings["model_kwargs"]).embed_dim == 24


def test_seeds_at_another_rate_are_another_row(script, results):
    module = script("tiny_imagenet_results")
    results({"mine": (1, [29])})
    (rows,) = module.experiments(module.read_runs(results({"mine": (1, [60])}, rate=0.2))).values()
    assert [module.finals(seeds) for seeds in rows.values()] == [[29], [60]]


def test_frozen_gates_are_the_only_parameters_that_do_not_learn(script):
    script("readings")
    model = narrow("ehsa_frozen_gates")
    frozen = {key.rpartition(".")[2] for key, value in model.named_parameters() if not value.requires_grad}
    assert frozen == {"gate_weight", "gate_bias"}


def test_the_baselines_have_about_swins_size_and_cost(script):
    module, cost, sizes = script("tiny_imagenet"), script("common"), []
    for row in ("Swin", "Swin V2", "ConvNeXt"):
        settings = module.model_settings(row)
        model = timm.create_model(settings["model"], num_classes=100, **settings["model_kwargs"])
        sizes.append((cost.parameters(model), cost.gmacs(model, (3, 64, 64))))
    assert sizes[1:] == [pytest.approx(sizes[0], rel=0.06)] * 2


def test_the_tables_in_the_docs_are_those_of_the_results(script):
    report = script("tiny_imagenet_report")
    runs = report.read_runs(ROOT / "experiments" / "tiny_imagenet.csv")
    page = (ROOT / "docs" / "tiny-imagenet.md").read_text(encoding="utf-8")
    for rows in report.experiments([run for run in runs if not report.is_trial(run)]).values():
        assert report.table(rows) in page
