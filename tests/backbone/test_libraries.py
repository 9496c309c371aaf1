"""Other libraries are imported by the tests that use them, so that a quick run does not wait for them."""

import pytest
import timm
import torch
from safetensors.torch import load_file
from torch import nn

from helpers import NARROW, assert_close, kl, randomise
from timm_refined.tools.images import open_image
from timm_refined.tools.load import load_model
from timm_refined.tools.save.folder import write_folder


def linear_layers(model):
    return [key for key, module in model.named_modules() if isinstance(module, nn.Linear)]


@pytest.mark.parametrize("grad", [False, True])
def test_a_hook_on_any_linear_layer_fires_once(model, grad):
    calls = []
    for key in linear_layers(model):
        model.get_submodule(key).register_forward_hook(lambda *_, key=key: calls.append(key))
    with torch.set_grad_enabled(grad):
        model(torch.randn(9, 3, 224, 224))
    assert sorted(calls) == sorted(linear_layers(model))


@pytest.mark.slow
def test_lora_reaches_every_linear_layer(model):
    import peft

    targets, x = linear_layers(model), torch.randn(2, 3, 224, 224, dtype=torch.float64)
    before = model.double()(x)
    lora = peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules=targets, init_lora_weights=False))
    logits = lora(x)
    logits.square().sum().backward()
    assert sum(value.grad is not None for key, value in lora.named_parameters() if "lora_B" in key) == len(targets)
    assert (logits - before).abs().max() > 0.01
    assert_close(lora.merge_and_unload()(x), logits, 1e-5)


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_int8_quantisation_reaches_every_linear_layer(model):
    quantised = torch.ao.quantization.quantize_dynamic(model, {nn.Linear}, dtype=torch.qint8)
    assert linear_layers(quantised) == []
    x = torch.randn(4, 3, 224, 224)
    with torch.no_grad():
        assert 0 < kl(model(x), quantised(x)) < 0.005


@pytest.mark.slow
@pytest.mark.parametrize(
    "decoder", ["UnetPlusPlus", "MAnet", "Linknet", "FPN", "PSPNet", "UPerNet", "Segformer", "DPT"]
)
@torch.no_grad()
def test_the_other_decoders_that_the_manual_names_run(name, decoder):
    import segmentation_models_pytorch as smp

    model = getattr(smp, decoder)(f"tu-{name}", encoder_weights=None, classes=3, **NARROW).eval()
    assert model(torch.randn(1, 3, 224, 224)).shape == (1, 3, 224, 224)


@pytest.mark.slow
def test_segmentation_models_takes_a_training_step(name):
    import segmentation_models_pytorch as smp

    unet = smp.Unet(f"tu-{name}", encoder_weights=None, classes=3, decoder_channels=(16, 16, 8, 8, 8), **NARROW)
    x, target = torch.randn(2, 3, 224, 224), torch.zeros(2, 224, 224, dtype=torch.long)
    optimiser, losses = torch.optim.SGD(unet.parameters(), lr=0.05), []
    for _ in range(2):
        optimiser.zero_grad()
        losses.append(nn.functional.cross_entropy(unet(x), target))
        losses[-1].backward()
        optimiser.step()
    assert losses[1] < losses[0]
    assert all(parameter.grad is not None for parameter in unet.encoder.parameters())


@pytest.mark.slow
def test_transformers_timm_backbone(name, tmp_path):
    import transformers

    config = transformers.TimmBackboneConfig(backbone=name, out_indices=[0, 1])
    backbone, x = randomise(transformers.TimmBackbone(config)), torch.randn(1, 3, 224, 224)
    backbone.save_pretrained(tmp_path)
    # TimmBackbone.from_pretrained takes a timm name, never a folder.
    reloaded = transformers.TimmBackbone(transformers.AutoConfig.from_pretrained(tmp_path)).eval()
    reloaded.load_state_dict(load_file(tmp_path / "model.safetensors"))
    assert [feature.shape for feature in backbone(x).feature_maps] == [(1, 56, 56, 96), (1, 28, 28, 192)]
    assert_close(reloaded(x).feature_maps, backbone(x).feature_maps, 0)


@pytest.mark.slow
def test_transformers_timm_wrapper(model, tmp_path):
    import transformers

    # As `publish` saves. The wrapper trips over the num_classes that timm's save_for_hf leaves, for Swin too.
    write_folder(load_model(model), tmp_path / "timm", card="", record=frozenset())
    wrapped = transformers.AutoModelForImageClassification.from_pretrained(tmp_path / "timm")
    wrapped.save_pretrained(tmp_path / "again")
    reloaded = transformers.AutoModelForImageClassification.from_pretrained(tmp_path / "again")
    x = torch.randn(1, 3, 224, 224, dtype=torch.float64)
    assert_close([wrapped.double()(x).logits, reloaded.double()(x).logits], [model.double()(x)] * 2, 0)


@pytest.mark.slow
def test_grad_cam_finds_each_of_two_animals(name, hub, data):
    from pytorch_grad_cam import GradCAM
    from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget

    model = timm.create_model(name, pretrained=True).eval()
    transform = timm.data.create_transform((224, 112), crop_pct=1.0, crop_mode="squash")
    x = torch.cat(
        [transform(open_image(data / "photos" / f"{synset}.jpg")) for synset in ("n02391049", "n01443537")], 2
    )
    with GradCAM(model, [model.norm], lambda maps: maps.permute(0, 3, 1, 2)) as cam:
        zebra, goldfish = cam(torch.stack([x, x]), [ClassifierOutputTarget(340), ClassifierOutputTarget(1)])
    assert zebra[:, :112].mean() > 2 * zebra[:, 112:].mean()
    assert goldfish[:, 112:].mean() > 2 * goldfish[:, :112].mean()
