import pytest
import timm
import torch

import literal
from helpers import SWIN, SWITCHED, TINY, assert_close, narrow
from timm_refined import explain

BLOCK = "layers.0.blocks.1"


@pytest.fixture
def x():
    return torch.randn(2, 3, 70, 93, dtype=torch.float64)  # 18x24 tokens: padded windows and clusters


def inputs_of(module):
    seen = []
    module.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[0]))
    return seen


@pytest.mark.slow
@pytest.mark.parametrize(("name", "switches"), SWITCHED, ids=str)
def test_it_changes_no_output_and_leaves_nothing_behind(name, switches, x):
    model = narrow(name, **switches).double()
    with torch.no_grad():
        assert_close(explain(model, x).output, model(x), 0)
        assert_close(explain(model, x, (5, 6)).output, model(x), 0)
    with pytest.raises(ValueError, match="Expected images"):
        explain(model, x[0])
    assert not any(module._forward_hooks for module in model.modules())


def test_clusters_and_gates_are_the_ones_that_refined_used(x):
    model = narrow("refined_tiny").double()
    block = model.get_submodule(BLOCK)
    before, after = inputs_of(block.cbam), inputs_of(block.attn)
    values = explain(model, x).blocks[BLOCK]
    for i in range(2):
        assert_close(before[i] * values["channel_gate"][i] * values["spatial_gate"][i, :, :, None], after[i])
        for cluster, members in enumerate(literal.clusters(after[i], 49)):
            assert (values["clusters"][i].flatten()[members] == cluster).all()


def test_gates_temperatures_and_pooling_are_the_ones_that_winter_vit_used(x):
    model = narrow("winter_vit_tiny", num_heads=(2, 2, 4, 8)).double()
    block = model.get_submodule(BLOCK)
    attended, pooled = inputs_of(block.norm1), inputs_of(block.hlsa)
    values = explain(model, x).blocks[BLOCK]
    assert values["gate"].shape == values["temperature"].shape == (2, 3 * 4, 2)
    for window in range(12):
        tokens = block.norm1(attended[1])[values["windows"] == window]
        q, k, _ = literal.heads_of(block.attn, tokens, 2)
        scores = q @ k.mT / 8**0.5
        assert_close(
            values["gate"][1, window], (block.attn.gate_weight * scores.mean((1, 2)) + block.attn.gate_bias).sigmoid()
        )
        normed = literal.ehsa_scores(block.attn, scores, torch.ones(len(tokens), dtype=torch.bool))
        assert_close((values["temperature"][1, window, :, None, None] * scores).softmax(2), normed.softmax(2))
    scores = block.hlsa.score(block.hlsa.norm(pooled[1]))
    for here in literal.window_slices(scores, (7, 7)):
        assert_close(values["pooling"][1][here].flatten(0, 1), scores[here].flatten(0, 1).softmax(0))


def literal_groups(block, z):
    """The raster indices and softmax weights of each window or cluster, for one image's normed map."""
    attn, groups = block.attn, []
    if hasattr(attn, "cluster"):
        z = literal.cbam(block.cbam, z)
        for members in literal.clusters(z, 49):
            q, k, _ = literal.heads_of(attn, z.flatten(0, 1)[members], attn.num_heads)
            groups.append((members, (q @ k.mT / q.shape[2] ** 0.5).softmax(2)))
    else:
        geometry = attn.num_heads, block.window_size, block.shift_size
        literal.window_attention(attn, z, *geometry, hasattr(attn, "gate"), lambda *group: groups.append(group))
    return groups


@pytest.mark.slow
@pytest.mark.usefixtures("either_attention")
@pytest.mark.parametrize("name", [*TINY, SWIN])
@pytest.mark.parametrize("point", [(0, 0), (50, 21), (91, 67)])  # the shift wraps the first; the last is beside padding
@torch.no_grad()
def test_attention_is_the_row_of_the_points_token_in_every_block(name, point, x):
    model, x = narrow(name, strict_img_size=False).double(), x[..., :68, :92]
    blocks = {f"layers.{s}.blocks.{b}": model.layers[s].blocks[b] for s in range(4) for b in range(2)}
    inputs = {key: inputs_of(block.norm1) for key, block in blocks.items()}
    explanation = explain(model, x, point)
    assert list(explanation.blocks) == list(blocks)
    for key, block in blocks.items():
        stride, z = 4 * 2 ** int(key[7]), literal.layer_norm(block.norm1, inputs[key][1])
        token = point[1] // stride * z.shape[1] + point[0] // stride
        ((members, weights),) = [group for group in literal_groups(block, z) if token in group[0]]
        expected = torch.zeros(len(weights), z.shape[0] * z.shape[1] + 1, dtype=torch.float64)
        expected[:, members] = weights[:, members.index(token)]
        assert_close(explanation.blocks[key]["attention"][1], expected[:, :-1].unflatten(1, z.shape[:2]))


@pytest.mark.parametrize("point", [(93, 0), (0, -1), (1.5, 2), (1, 2, 3)])
def test_a_bad_point_is_refused(point, x):
    with pytest.raises(ValueError, match="point"):
        explain(narrow("refined_tiny"), x, point)


@pytest.mark.parametrize("name", TINY)
def test_a_feature_extractor_can_be_explained(name, x):
    explanation = explain(narrow(name, features_only=True, out_indices=[1]).double(), x, (90, 3))
    assert explanation.blocks["layers_1.blocks.1"]["attention"][:, :, 0, 11].all()


def test_another_model_is_refused(x):
    with pytest.raises(ValueError, match="not ResNet"):
        explain(timm.create_model("test_resnet"), x)
