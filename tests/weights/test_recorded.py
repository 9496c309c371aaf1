"""Each shipped weight gives the outputs that were recorded for it. Running this file as a script records new tags.

`experiments/imagenet.py` measures how good those outputs are.
"""

from pathlib import Path

import pytest
import timm
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file

from timm_refined.weights.adapter import SHIPPED

RECORDED = Path(__file__).with_name("recorded.safetensors")
# The transfer tag has the adapter of its source, and gives features.
TAGS = sorted([*(path.stem for path in SHIPPED.iterdir()), "winter_vit_tiny.swin_in22k_transfer"])


@torch.no_grad()
def logits(tag, images):
    """In float64, where rounding moves no token to another cluster. The images are small crops of a photo."""
    x = F.interpolate(images.double() / 64 - 2, 224, mode="bicubic")
    return timm.create_model(tag, pretrained=True).eval().double()(x).float()


def test_every_pinned_tag_has_an_adapter():
    tags = timm.list_pretrained(["refined_*", "winter_vit_tiny*"])
    assert sorted(tag for tag in tags if "@" in timm.get_pretrained_cfg(tag).hf_hub_id) == TAGS


@pytest.mark.slow
@pytest.mark.filterwarnings("error::timm_refined.UnadaptedWeightsWarning")
@pytest.mark.parametrize("tag", [*TAGS, *timm.list_pretrained("winter_vit_conv_tiny*")])
def test_the_outputs_are_the_recorded_ones(hub, tag):
    recorded = load_file(RECORDED)
    torch.testing.assert_close(logits(tag, recorded["images"]), recorded[tag.replace("_conv", "")], atol=1e-5, rtol=0)


if __name__ == "__main__":
    known = load_file(RECORDED)
    save_file(known | {tag: logits(tag, known["images"]) for tag in TAGS if tag not in known}, RECORDED)
