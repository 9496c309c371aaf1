import copy
import pickle

import onnxruntime
import pytest
import timm
import torch
from timm.utils.onnx import onnx_export

from helpers import assert_close, command, kl, narrow, succeeded
from timm_refined.tools.images import open_image

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings(
        "ignore::torch.jit.TracerWarning", "ignore::FutureWarning", "ignore::DeprecationWarning"
    ),
]
SIZE = (72, 100)  # pads windows and clusters
EXPORTERS = [pytest.param(False, id="torchscript"), pytest.param(True, id="dynamo")]


@pytest.fixture
def model(name):
    """Two stages have every kind of layer, and halve the time that compilers take."""
    return narrow(name, img_size=SIZE, depths=(2, 2))


def run_onnx(path, x):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return torch.from_numpy(session.run(None, {"input0": x.numpy()})[0])


@pytest.mark.parametrize("dynamo", EXPORTERS)
def test_onnx_with_a_dynamic_batch(model, dynamo, tmp_path):
    onnx_export(model, tmp_path / "model.onnx", torch.randn(2, 3, *SIZE), use_dynamo=dynamo)
    for batch in (1, 5):
        x = torch.randn(batch, 3, *SIZE)
        assert kl(model(x), run_onnx(tmp_path / "model.onnx", x)) < 1e-4


@pytest.mark.parametrize("dynamo", EXPORTERS)
def test_an_untrained_model_with_one_head_exports(name, dynamo, tmp_path):
    """Its scalars of 0 and 1 set off rewrites in onnxruntime that trained weights do not."""
    model = timm.create_model(name, embed_dim=8, depths=(2, 1), num_heads=(1, 1), img_size=56)
    x = torch.randn(2, 3, 56, 56)
    onnx_export(model, tmp_path / "model.onnx", x, use_dynamo=dynamo)
    assert_close(run_onnx(tmp_path / "model.onnx", x), model(x), 1e-3)


def test_the_dynamo_exporter_refuses_a_dynamic_size(name, tmp_path):
    model = narrow(name, img_size=32, depths=(1,))
    with pytest.raises(torch.onnx.OnnxExporterError, match="inferred a static shape of 32"):
        onnx_export(model, tmp_path / "model.onnx", torch.randn(2, 3, 32, 32), use_dynamo=True, dynamic_size=True)


def test_a_traced_onnx_graph_refuses_a_size_that_it_cannot_follow(model, tmp_path):
    x = torch.randn(2, 3, *SIZE)
    onnx_export(model, tmp_path / "model.onnx", x, dynamic_size=True)
    assert kl(model(x), run_onnx(tmp_path / "model.onnx", x)) < 1e-4
    for size in (SIZE[::-1], (144, 200), (72, 101)):
        with pytest.raises(Exception, match="exported_for_one_height_and_width"):
            run_onnx(tmp_path / "model.onnx", torch.randn(2, 3, *size))


def test_onnx_export_py_with_the_inherited_weights(name, scripts, hub, data, tmp_path):
    succeeded(command("run", scripts / "onnx_export.py", tmp_path / "model.onnx", "--model", name))
    model = timm.create_model(name, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    x = torch.stack([transform(open_image(path)) for path in sorted((data / "photos").iterdir())[::40]])
    with torch.no_grad():
        assert kl(model(x), run_onnx(tmp_path / "model.onnx", x)) <= 0.005


def test_a_trace_refuses_another_size(model):
    traced, x = torch.jit.trace(model, torch.randn(2, 3, *SIZE)), torch.randn(3, 3, *SIZE)
    assert kl(model(x), traced(x)) < 1e-4
    with pytest.raises(RuntimeError, match="must match"):
        traced(torch.randn(2, 3, *SIZE[::-1]))


def test_torch_export_with_a_dynamic_batch(model):
    x = torch.randn(5, 3, *SIZE, dtype=torch.float64)
    program = torch.export.export(model.double(), (x[:2],), dynamic_shapes=({0: torch.export.Dim("batch")},)).module()
    assert_close(program(x), model(x))
    with pytest.raises((AssertionError, RuntimeError), match="72"):
        program(x.transpose(2, 3))


def test_torch_compile_in_one_graph(model):
    x = torch.randn(2, 3, *SIZE)
    with torch.no_grad():
        assert kl(model(x), torch.compile(model, fullgraph=True)(x)) < 1e-4


def test_torch_compile_trains_and_follows_a_new_size(name):
    model = narrow(name, depths=(2, 2), strict_img_size=False).double()
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for shape in ((2, 3, *SIZE), (3, 3, 56, 56)):
        x = torch.randn(shape, dtype=torch.float64)
        expected = torch.autograd.grad(model(x).square().sum(), list(model.parameters()))
        assert_close(torch.autograd.grad(compiled(x).square().sum(), list(model.parameters())), expected)


@pytest.mark.parametrize("through_fx", [False, True])
def test_torchscript_saves_and_follows_a_new_size(name, through_fx, tmp_path):
    model = narrow(name, strict_img_size=False).double()
    traced = timm.models.GraphExtractNet(model, ["head.fc"]).graph_module if through_fx else model
    torch.jit.script(traced).save(tmp_path / "model.pt")
    loaded = torch.jit.load(tmp_path / "model.pt")
    for size in (SIZE, (224, 224)):
        x = torch.randn(2, 3, *size, dtype=torch.float64)
        assert_close(loaded(x)["head.fc"] if through_fx else loaded(x), model(x))


def test_a_scripted_model_trains_and_validates_in_turn(model):
    scripted, x = torch.jit.script(model), torch.randn(2, 3, *SIZE)
    assert scripted.no_weight_decay() == model.no_weight_decay()
    assert scripted.group_matcher() == model.group_matcher()
    for _ in range(2):
        for _ in range(3):  # TorchScript optimises its graph after two calls
            scripted.train()(x).sum().backward()
        with torch.inference_mode():
            assert kl(model.eval()(x), scripted.eval()(x)) < 1e-4


def test_fx_traces_without_timms_help(model):
    x = torch.randn(2, 3, *SIZE)
    assert_close(torch.fx.symbolic_trace(model)(x), model(x), 0)


def test_fx_reaches_inner_layers(model):
    extractor = timm.models.create_feature_extractor(model.double(), {"layers.1.blocks.1.attn.qkv": "qkv"})
    x, seen = torch.randn(2, 3, *SIZE, dtype=torch.float64), []
    model.layers[1].blocks[1].attn.qkv.register_forward_hook(lambda _, __, out: seen.append(out))
    model(x)
    assert_close(extractor(x)["qkv"], seen[0], 0)


def test_deepcopy_and_pickle(model):
    x = torch.randn(1, 3, *SIZE)
    expected = model(x)
    copies = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    model.init_weights()
    assert_close([twin(x) for twin in copies], [expected] * 2, 0)
