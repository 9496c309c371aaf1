import math
import random

import pytest
import torch

import literal
from helpers import assert_close, randomise
from timm_refined.layers import ClusterAttention
from timm_refined.layers.clustering import balanced_clusters, count_splits


def clusters_of(x, area=49):
    tokens = x.shape[1] * x.shape[2]
    return [[[t for t in group if t < tokens] for group in image] for image in balanced_clusters(x, area).tolist()]


@pytest.mark.parametrize("size", [(56, 56), (57, 76), (9, 12), (10, 150), (32, 32), (7, 7), (1, 1)])
def test_matches_the_literal_algorithm(size):
    x = torch.randn(2, *size, 8, dtype=torch.float64)
    assert clusters_of(x) == [literal.clusters(image, 49) for image in x]


@pytest.mark.parametrize(("side", "count"), [(56, 64), (28, 16), (14, 4), (7, 1)])
def test_224_px_gives_clusters_of_49(side, count):
    assert balanced_clusters(torch.randn(1, side, side, 4), 49).shape == (1, count, 49)


def test_number_of_splits():
    for area in (1, 16, 49, 144):
        for tokens in range(1, 5000):
            assert count_splits(tokens, area) == max(0, round(math.log2(tokens / area)))


def test_every_token_is_in_one_cluster_and_sizes_differ_by_at_most_one():
    rng = random.Random(0)
    for _ in range(60):
        height, width = rng.randint(1, 40), rng.randint(1, 40)
        (groups,) = clusters_of(torch.randn(1, height, width, 4), rng.choice([1, 4, 21, 49]))
        assert sorted(token for group in groups for token in group) == list(range(height * width))
        assert max(map(len, groups)) - min(map(len, groups)) <= 1


@pytest.mark.parametrize("size", [(23, 27), (28, 28)])
def test_tokens_whose_scores_tie_keep_raster_order(size):
    for groups in clusters_of(torch.zeros(2, *size, 8)):
        assert [token for group in groups for token in group] == list(range(math.prod(size)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("size", [(19, 23), (28, 28), (18, 22)])
def test_repeated_tokens_give_the_literal_clusters_up_to_swaps_of_equal_ones(size, dtype):
    kinds = torch.randint(40, (2, *size))
    x = torch.randn(40, 32, dtype=dtype)[kinds]
    for image, kind, groups in zip(x.double(), kinds.flatten(1), clusters_of(x), strict=True):
        assert [kind[g].tolist() for g in groups] == [kind[g].tolist() for g in literal.clusters(image, 49)]


def test_finds_two_interleaved_kinds_of_token():
    kind = torch.randperm(98) % 2
    x = (torch.eye(8)[kind] + 0.05 * torch.randn(98, 8)).view(1, 7, 14, 8)
    (groups,) = clusters_of(x)
    assert sorted(kind[group].sum().item() for group in groups) == [0, 49]


def test_half_precision_and_autocast_cluster_in_float32():
    x = torch.randn(2, 28, 28, 32).bfloat16()
    expected = clusters_of(x.float())
    assert clusters_of(x) == expected
    with torch.autocast("cpu", torch.bfloat16):
        assert clusters_of(x) == expected


@pytest.mark.parametrize(("size", "area"), [((56, 56), 49), ((15, 19), 49), ((3, 5), 49), ((9, 9), 6), ((1, 3), 1)])
@pytest.mark.usefixtures("either_attention")
def test_attention_within_clusters_matches_the_equation(size, area):
    layer = randomise(ClusterAttention(12, 3, area).double())
    x = torch.randn(2, *size, 12, dtype=torch.float64)
    assert_close(layer(x), torch.stack([literal.cluster_attention(layer, image, 3, area) for image in x]))


def test_no_unset_value_is_read_where_beta_0_reads_its_tensor(request, monkeypatch):
    """As on Apple's GPUs."""
    x = torch.randn(2, 28, 28, 8, dtype=torch.float64)
    expected = balanced_clusters(x, 49)
    monkeypatch.setattr(torch.Tensor, "baddbmm_", lambda out, a, b, beta=1: out.copy_(beta * out + a @ b))
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    torch.use_deterministic_algorithms(True)  # with which torch fills every new tensor with NaN
    assert_close(balanced_clusters(x, 49), expected, 0)


@pytest.mark.slow
def test_an_exported_clustering_has_only_core_operators():
    """ExecuTorch lowers nothing else."""
    layer, x = ClusterAttention(8, 2), torch.randn(2, 13, 15, 8)
    program = torch.export.export(layer, (x,)).run_decompositions()
    operators = {node.target for node in program.graph.nodes if hasattr(node.target, "tags")}
    assert [str(op) for op in operators if torch.Tag.core not in op.tags and "assert" not in str(op)] == []
    assert_close(program.module()(x), layer(x), 1e-5)
