"""From a trained model to a model folder, and on to the Hugging Face Hub."""

import re
import tempfile
from pathlib import Path
from typing import Any

from huggingface_hub.utils import validate_repo_id
from torch import nn

from ...tools.load import Options, load_model
from ...tools.photos.record import read_record
from ...tools.save.card import model_card
from ...tools.save.folder import check_named, check_output_dir, inherit_from_earlier_model, write_folder
from .hub import check_card, check_repo, log_in, upload


def _check_arguments(repo: str | None, private: bool, license: str | None) -> None:
    if repo is not None:
        validate_repo_id(repo)
        if "/" not in repo:
            raise ValueError(f"--repo takes USER/NAME, not {repo}")
    elif private:
        raise ValueError("--private needs --repo")
    if license is not None and not re.fullmatch(r"[a-z0-9][a-z0-9.+_-]*", license.lower()):
        raise ValueError(f"--license takes the Hub's name for a licence, such as mit or cc-by-4.0, not {license!r}")


def publish(
    checkpoint: str | Path | nn.Module,
    out: str | Path,
    *,
    model: str | Path | None = None,
    repo: str | None = None,
    private: bool = False,
    license: str | None = None,
    overwrite: bool = False,
    **options: Any,
) -> str | None:
    """Write a timm model as a model folder. With `repo`, upload it and return its address.

    Args:
        checkpoint: A checkpoint of train.py, a model folder, bare weights, or a timm model, which is left as it is.
        out: The model folder to write.
        model: The name of the model that bare weights belong to.
        repo: A repository on the Hugging Face Hub, as USER/NAME.
        private: Whether that repository must be private.
        license: The Hub's name for the licence of the weights, such as "mit".
        overwrite: Whether a model in `out` or in `repo` may be replaced.
        options: What the source does not say, such as `labels`, `mean` and `std`. See `tools.load.Options`.
    """
    _check_arguments(repo, private, license)
    if model and options.get("base"):
        raise ValueError("--model and --base both name the model that the weights belong to, so give only one")
    if model:
        options["base"] = model
    out = Path(out)
    check_output_dir(out, overwrite, checkpoint)
    loaded = load_model(checkpoint, Options(**options))
    cfg, record = loaded.pretrained_cfg, read_record(checkpoint)
    check_named(loaded)
    if cfg["mean"] is None or cfg["std"] is None:
        raise ValueError(f"give the --mean and --std of the {cfg['input_size'][0]} channels; 0 and 1 mean no scaling")
    if license:
        cfg["license"] = license.lower()
    if repo is None:
        inherit_from_earlier_model(loaded, out)
        write_folder(loaded, out, model_card(loaded, out, licence_was_chosen=bool(license)), record)
        return None

    api = log_in(repo)  # whatever would stop the upload is found before anything is written
    with tempfile.TemporaryDirectory() as earlier:
        check_repo(api, repo, private, overwrite, Path(earlier))
        inherit_from_earlier_model(loaded, Path(earlier), repo)
    inherit_from_earlier_model(loaded, out)
    card = model_card(loaded, out, repo, licence_was_chosen=bool(license))
    check_card(api, repo, card)
    write_folder(loaded, out, card, record)
    return upload(api, out, repo, private)
