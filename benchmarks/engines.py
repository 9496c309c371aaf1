"""Time every model in every engine on a CPU, and print one table. Run it on an idle machine.

    python benchmarks/engines.py output/engines

The engines are eager PyTorch, torch.compile, onnxruntime, and OpenVINO if it is installed. The exports are kept in that
folder; empty it when the code changes. For each task, all engines and models take turns in each round, so that they
share one baseline. A ratio is the reference's time over the model's: the median of the rounds, then the quartiles.
"""

import argparse
import importlib.util
import statistics
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
import timm
import torch
from timm.utils import ParseKwargs

import timm_refined
from speed import Case, check, prepare
from timing import hardware, peak_memory, ratio, seconds

SWIN = "swin_tiny_patch4_window7_224"
MODELS = [SWIN, "refined_tiny", "winter_vit_tiny", "winter_vit_conv_tiny"]
TORCH = ["eager", "compiled"]


def exported(args: argparse.Namespace, name: str, int8: bool) -> Path:
    path = args.folder / f"{name}.{args.size}{'.int8' * int8}.onnx"
    if not path.exists():
        model = timm.create_model(name, not args.model_kwargs, img_size=args.size, **args.model_kwargs)
        timm_refined.export(model, path, size=(args.size, args.size), int8=int8)
    return path


def load(args: argparse.Namespace, engine: str, name: str, task: str) -> Callable[[], object]:
    if engine in TORCH:
        return prepare(name, Case("cpu", "float32", engine, args.size, task, args.drop_path, args.model_kwargs))
    path, threads = exported(args, name, engine.endswith("int8")), torch.get_num_threads()
    images = np.random.default_rng(0).standard_normal((int(task.split("-")[1]), 3, args.size, args.size), np.float32)
    if engine.startswith("onnxruntime"):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.force_spinning_stop", "1")  # idle threads would slow the next model
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        return lambda: session.run(None, {"images": images})
    import openvino

    model = openvino.Core().read_model(path)
    model.reshape(images.shape)
    config = {"INFERENCE_PRECISION_HINT": "bf16" if engine.endswith("bfloat16") else "f32"}
    compiled = openvino.compile_model(model, "CPU", config | {"INFERENCE_NUM_THREADS": threads})
    return lambda: compiled(images)


def available() -> list[str]:
    found = [*TORCH, "onnxruntime", "onnxruntime-int8"]
    if importlib.util.find_spec("openvino"):
        import openvino

        native = "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        found += ["openvino"] + ["openvino-bfloat16"] * native
    return found


def rows(args: argparse.Namespace, task: str) -> None:
    engines = [name for name in dict.fromkeys(["eager", *args.engines]) if name in TORCH or "inference" in task]
    torch.compiler.reset()
    steps = {(engine, name): load(args, engine, name, task) for engine in engines for name in MODELS}
    times = seconds(
        steps, args.rounds // 3 + 2 if "training" in task else args.rounds * (3 if task.endswith("-1") else 1)
    )
    steps.clear()
    for engine in engines:
        swin = times[engine, SWIN]
        cells = [task, engine, f"{1000 * statistics.median(swin):.0f} ms", ratio(times["eager", SWIN], swin)]
        cells += [ratio(swin, times[engine, name]) for name in MODELS[1:]]
        # A compiled model's peak would be the compiler's.
        measured = [] if args.no_memory or engine == "compiled" else MODELS
        cells += [", ".join(peak_memory("cpu", load, args, engine, name, task) for name in measured)]
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("folder", type=Path)
    add("--engines", nargs="+", choices=available(), default=available(), help="eager always runs")
    add("--cases", nargs="+", default=["inference-8", "inference-1", "training-8"], help="TASK-BATCH")
    add("--batches", nargs="+", type=int, help="short for the cases of inference at these batches")
    add("--rounds", type=int, default=24, help="batch 1 gets three times as many, and training about a third")
    add("--size", type=int, default=224)
    add("--drop-path", type=float, default=0.1, help="of all models; this is Swin-T's default")
    add("--model-kwargs", nargs="+", default={}, action=ParseKwargs, help="as in train.py")
    add("--no-memory", action="store_true")
    args = parser.parse_args()
    cases = [f"inference-{batch}" for batch in args.batches] if args.batches else args.cases
    check(parser, args.rounds, cases)
    print(f"{hardware()}, onnxruntime {onnxruntime.__version__}\n")
    print(f"| Case | Engine | Swin-T | Over eager Swin-T | {' | '.join(MODELS[1:])} | Peak memory of each |")
    print("|---" * (4 + len(MODELS)) + "|")
    for task in cases:
        rows(args, task)


if __name__ == "__main__":
    main()
