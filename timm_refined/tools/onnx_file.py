"""An exported file: its metadata, whose values are all JSON, and running it in onnxruntime."""

import json
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path

import torch
from torch import Tensor

from .config import PREPROCESSING, Config, as_notes
from .load import Options
from .load.labels import choose_labels
from .outputs import TASKS, class_names, has_class_names, usage

FORMAT_KEY = "timm_refined_format"


def require(*modules: str) -> None:
    try:
        for module in modules:
            import_module(module)
    except ImportError as error:
        raise ImportError(
            f"ONNX files need {module}: run `pip install onnx onnxruntime onnxscript`, "
            'or `pip install ".[onnx]"` in a clone'
        ) from error


def encode(cfg: Config) -> dict[str, str]:
    values = {FORMAT_KEY: 3, "labels": class_names(cfg), **usage(cfg)}
    return {key: json.dumps(value) for key, value in values.items()}


def decode(metadata: Mapping[str, str], name: str) -> Config:
    """A config like that of the model. Format 2 lacks `transparency`, and format 1 all that `notes` hold."""
    if FORMAT_KEY not in metadata:
        raise ValueError(f"{name} holds no labels or preprocessing; write it with `timm-refined export`")
    if metadata[FORMAT_KEY] not in ("1", "2", "3"):
        raise ValueError(f"{name} has format {metadata[FORMAT_KEY]}, which needs a later timm_refined")
    try:
        cfg = {key: json.loads(metadata[key]) for key in PREPROCESSING}
        labels = json.loads(metadata["labels"])
        activation, threshold, image_mode, transparency = (
            json.loads(metadata.get(key, "null")) for key in ("activation", "threshold", "image_mode", "transparency")
        )
    except (KeyError, ValueError) as error:
        raise ValueError(f"{name} has damaged metadata: {error!r}") from error
    notes = {
        "task": TASKS.get(activation),
        "multilabel_threshold": threshold,
        "input_img_mode": image_mode,
        "transparency": transparency,
    }
    if has_class_names({"label_names": labels}):  # classes without names were written as their numbers
        cfg["label_names"] = labels
    return cfg | {"num_classes": len(labels), "notes": as_notes(notes)}


class ExportedModel:
    """Called like the model that it came from, and with a `pretrained_cfg` like that model's."""

    def __init__(self, file: Path | bytes, device: torch.device | None = None, options: Options | None = None) -> None:
        require("onnxruntime")
        import onnxruntime

        name = str(file) if isinstance(file, Path) else "the export"
        if isinstance(file, Path) and not file.is_file():
            raise ValueError(f"{file}: no such file")
        providers: list[object] = ["CPUExecutionProvider"]
        if device is not None and device.type != "cpu":
            if device.type != "cuda" or "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
                raise ValueError(f"this onnxruntime cannot run on {device}. Try --device cpu.")
            providers.insert(0, ("CUDAExecutionProvider", {"device_id": device.index or 0}))
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = torch.get_num_threads()
        settings.log_severity_level = 4  # it would print each error that it raises
        try:
            self.session = onnxruntime.InferenceSession(file, settings, providers)
        except Exception as error:  # onnxruntime's errors share no base class
            raise ValueError(f"{name} is damaged, or no ONNX model: {str(error).splitlines()[0]}") from error
        if len(providers) > 1 and "CUDAExecutionProvider" not in self.session.get_providers():
            raise ValueError("onnxruntime could not load CUDA. Try --device cpu.")
        self.session.disable_fallback()  # to the CPU, after a run that fails

        cfg = decode(self.session.get_modelmeta().custom_metadata_map, name)
        input_shape, output_shape = self.session.get_inputs()[0].shape, self.session.get_outputs()[0].shape
        if cfg["input_size"] != input_shape[1:] or cfg["num_classes"] not in (0, output_shape[1]):
            raise ValueError(f"{name} is damaged: its metadata do not fit its input and output")
        options = options or Options()
        if options != Options(class_map=options.class_map, data_dir=options.data_dir):
            raise ValueError(f"{name} holds its own preprocessing; to change that, export it again")
        self.pretrained_cfg = cfg | choose_labels(options, cfg, cfg["num_classes"], {})

    def __call__(self, images: Tensor) -> Tensor:
        (outputs,) = self.session.run(None, {self.session.get_inputs()[0].name: images.numpy()})
        return torch.from_numpy(outputs)
