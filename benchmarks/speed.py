"""Time models in PyTorch, onnxruntime and OpenVINO, and print a table. Run it on an idle machine.

    python benchmarks/speed.py --modes eager onnxruntime --cases inference-8 --sizes 224

Within a case, all modes and models take turns in each round. A ratio is the first model's time over another's in the
same mode: the median of the rounds, then the quartiles.
"""

import argparse
import itertools
import multiprocessing
import resource
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import timm
import torch
from timm.utils import ParseKwargs

import timm_refined
from measure import make_parser, make_step, markdown, processor, ratio, seconds

MODELS = ["swin_tiny_patch4_window7_224", "refined_tiny", "winter_vit_tiny", "winter_vit_conv_tiny"]
COMPILED = {"compiled": "default", "reduce-overhead": "reduce-overhead"}  # the second replays CUDA graphs
EXPORTED = ["onnxruntime", "onnxruntime-int8", "openvino", "openvino-bfloat16"]


def build(args: argparse.Namespace, name: str, size: int) -> torch.nn.Module:
    name, _, option = name.partition(" ")
    torch.manual_seed(0)
    if name == "resnet":  # of the nano model's size, and in the layout in which it is fastest
        return timm.create_model("resnet18", channels=(16, 32, 64, 128)).to(memory_format=torch.channels_last)
    model = timm.create_model(name, img_size=size, drop_path_rate=args.drop_path, **args.model_kwargs)
    for module in model.modules():
        if option and hasattr(module, "fused_attn"):
            module.fused_attn = option == "fused"
    return model


def exported_step(model: torch.nn.Module, mode: str, images: torch.Tensor) -> Callable[[], object]:
    import onnxruntime

    with tempfile.TemporaryDirectory() as folder:
        timm_refined.export(model, Path(folder, "a.onnx"), size=images.shape[2:], int8=mode.endswith("int8"))
        file = Path(folder, "a.onnx").read_bytes()
    if mode.startswith("onnxruntime"):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.force_spinning_stop", "1")  # idle threads would slow the next model
        session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        return lambda: session.run(None, {"images": images.numpy()})
    import openvino

    graph = openvino.Core().read_model(file)
    graph.reshape(list(images.shape))
    config = {"INFERENCE_PRECISION_HINT": "bf16" if mode.endswith("bfloat16") else "f32"}
    compiled = openvino.compile_model(graph, "CPU", config | {"INFERENCE_NUM_THREADS": torch.get_num_threads()})
    return lambda: compiled(images.numpy())


def prepare(args: argparse.Namespace, name: str, mode: str, dtype: str, size: int, case: str) -> Callable[[], object]:
    task, batch = case.split("-")
    model, images = build(args, name, size), torch.randn(int(batch), 3, size, size)
    if mode in EXPORTED:
        return exported_step(model, mode, images)
    model = model.to(args.device)
    if mode in COMPILED:
        model = torch.compile(model, dynamic=False, mode=COMPILED[mode])
    return make_step(model, images.to(args.device), args.opt if task == "training" else None, dtype)


def peak_memory(*arguments: object) -> str:
    """What this process needs on a CPU to prepare a step and run it, beyond its imports."""
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    step = prepare(*arguments)
    step()
    step()  # the first that starts with the optimiser's state
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return f"{grown * (1 if sys.platform == 'darwin' else 1024) / 1e6:.0f} MB"


def rows(args: argparse.Namespace, dtype: str, size: int, case: str) -> list[list[str]]:
    modes = [mode for mode in args.modes if mode not in EXPORTED or case.startswith("inference")]
    torch.compiler.reset()
    steps = {(mode, name): prepare(args, name, mode, dtype, size, case) for mode in modes for name in args.models}
    times, table = seconds(steps, args.rounds), []
    for mode in modes:
        first, *others = (times[mode, name] for name in args.models)
        ratios = ["{1:.2f} ({0:.2f}-{2:.2f})".format(*ratio(first, own)) for own in others]
        table.append([case, f"{mode} {dtype}", size, f"{1000 * statistics.median(first):.1f} ms", *ratios])
    if args.memory:  # a fork server's children start small; a child of this process would inherit its peak
        with multiprocessing.get_context("forkserver").Pool(1, maxtasksperchild=1) as pool:
            peaks = [pool.apply(peak_memory, (args, name, "eager", dtype, size, case)) for name in args.models]
        table.append([case, f"peak memory, eager {dtype}", size, *peaks])
    return table


def main() -> None:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add("--models", nargs="+", default=MODELS, help='timm names, "NAME fused", "NAME unfused" or resnet')
    add("--device", default="cpu")
    add("--modes", nargs="+", choices=["eager", *COMPILED, *EXPORTED], default=["eager"])
    add("--dtypes", nargs="+", choices=["float32", "float16", "bfloat16"], default=["float32"], help="by autocast")
    add("--sizes", nargs="+", type=int, default=[224])
    add("--cases", nargs="+", default=["inference-8", "inference-1", "training-8"], help="TASK-BATCH")
    add("--opt", default="adamw", help="as in train.py")
    add("--drop-path", type=float, default=0.1, help="of all models; this is Swin-T's default")
    add("--model-kwargs", nargs="+", default={}, action=ParseKwargs, help="as in train.py")
    add("--rounds", type=int, default=24)
    add("--memory", action=argparse.BooleanOptionalAction, help="add the peak memory on a CPU")
    args = parser.parse_args()
    if args.rounds < 2 or not all(case.partition("-")[0] in ("inference", "training") for case in args.cases):
        parser.error("--rounds is at least 2, and a case is inference-BATCH or training-BATCH")
    versions = f"torch {torch.__version__}, timm {timm.__version__}"
    print(f"{processor(args.device)}, {torch.get_num_threads()} threads, {versions}\n")
    for settings in itertools.product(args.dtypes, args.sizes, args.cases):
        print(markdown(["Case", "Mode", "Pixels", *args.models], rows(args, *settings)), flush=True)


if __name__ == "__main__":
    main()
