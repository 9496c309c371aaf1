import numpy as np
import pytest
import timm
import torch
from matplotlib.text import Text

from helpers import SWIN, assert_close, load, narrow, photo
from timm_refined import draw, explain
from timm_refined.commands.explain import refined
from timm_refined.commands.explain.panel import StageView

pytestmark = pytest.mark.filterwarnings("ignore::timm_refined.UnadaptedWeightsWarning")


def figure_of(model, size=(66, 90), **kwargs):
    image = timm.data.create_transform(size, crop_pct=1.0)(photo(size=size[::-1]))
    return draw(model, image, explain(model, image[None]), **kwargs)


def count(figure, words):
    return sum(words in text.get_text().replace("\n", " ") for text in figure.findobj(Text))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "parts"), [("refined_tiny", "CBAM"), ("winter_vit_tiny", "EHSA's gate, HLSA, stage skips")]
)
def test_inactive_parts_are_named_once_and_not_drawn(name, parts):
    converted, trained = figure_of(load(name, narrow(SWIN).state_dict())), figure_of(narrow(name))
    assert count(converted, f"inactive until it is fine-tuned: {parts}.") == count(converted, "inactive") == 1
    assert count(trained, "inactive") == 0
    assert len(converted.subfigs[1].subfigs) == 2 < len(trained.subfigs[1].subfigs)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "part"), [("refined_tiny", "CBAM"), ("winter_vit_tiny", "EHSA"), ("winter_vit_tiny", "HLSA")]
)
def test_a_part_that_is_switched_off_is_named_once(name, part):
    figure = figure_of(narrow(name, **{part.lower(): False}))
    assert count(figure, f"built without {part}") == count(figure, part) == 1


@pytest.mark.parametrize(("name", "row"), [("refined_tiny", 1), ("winter_vit_tiny", 0)])
def test_the_weights_of_the_point_are_what_is_drawn(name, row):
    model, image = narrow(name), torch.randn(3, 66, 90)
    figure = draw(model, image, explain(model, image[None]), point=(80, 9))
    weights = explain(model, image[None], (80, 9)).blocks["layers.1.blocks.1"]["attention"][0].mean(0)
    drawn = figure.subfigs[1].subfigs[row].axes[1].images[1].get_array()
    assert_close(drawn.filled(0), weights.numpy())
    assert 0 < drawn.count() <= 54  # the rest of the photo stays clear


@pytest.mark.slow
def test_overlays_line_up_with_the_photo():
    figure = figure_of(narrow("refined_tiny"))
    shown = figure.subfigs[0].axes[0].images[0].get_array()
    assert_close(
        torch.from_numpy(np.asarray(shown)), torch.from_numpy(np.asarray(photo(size=(90, 66)), "float32") / 255)
    )
    panels = figure.subfigs[1].subfigs[0].axes
    assert [(axes.get_xlim(), axes.get_ylim()) for axes in panels] == [((0, 90), (66, 0))] * 4
    # 17x23 tokens of 4 px, then 9x12 of 8, 5x6 of 16 and 3x3 of 32: padding lies beyond the right and bottom edges
    assert [list(axes.images[1].get_extent()) for axes in panels] == [
        [0, 92, 68, 0],
        [0, 96, 72, 0],
        [0, 96, 80, 0],
        [0, 96, 96, 0],
    ]


@pytest.mark.parametrize(
    ("stage", "side", "token"), [(0, 56, (0, 0)), (0, 56, (30, 55)), (2, 14, (7, 7)), (3, 7, (1, 2))]
)
def test_swins_window_is_what_a_token_of_swin_depends_on(stage, side, token):
    block = narrow(SWIN).layers[stage].blocks[1]
    x = torch.randn(1, side, side, block.dim, requires_grad=True)
    block(x)[0, token[0], token[1], 0].backward()
    view = StageView(None, None, 4, narrow("refined_tiny").layers[stage], {"clusters": torch.zeros(side, side)})
    assert (refined.swin_window(view, *token) == (x.grad[0].abs().amax(2) > 1e-20).numpy()).all()


def test_a_point_outside_and_a_model_with_nothing_to_draw_are_refused():
    with pytest.raises(ValueError, match="outside the 90x66 crop"):
        figure_of(narrow("refined_tiny"), point=(10, 66))
    with pytest.raises(ValueError, match="nothing to draw"):
        figure_of(narrow("winter_vit_tiny", ehsa=False, hlsa=False))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["refined_tiny", "winter_vit_tiny"])
@pytest.mark.parametrize("stages", [1, 3])
def test_every_heading_lies_within_the_figure(name, stages):
    figure = figure_of(narrow(name, depths=(2,) * stages))
    figure.draw_without_rendering()
    headings = [text.get_window_extent() for text in figure.findobj(Text) if text.get_fontweight() == "bold"]
    assert len(headings) > 2
    assert all(box.x1 <= figure.bbox.x1 and box.y1 <= figure.bbox.y1 for box in headings)


def test_the_scale_of_positive_temperatures_is_positive():
    model = narrow("winter_vit_tiny", depths=(2,))
    model.layers[0].blocks[1].attn.norm_weight.data.fill_(40)
    drawn = figure_of(model).subfigs[1].subfigs[1].axes[0].images[1]
    assert 0 < drawn.norm.vmin < 1 < 10 < drawn.norm.vmax
