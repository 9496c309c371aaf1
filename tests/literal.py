"""Each equation in its slow, literal form, for one image (H, W, C) at a time.

These read parameters from the modules under test and share no code with them.
"""

import math

import torch
import torch.nn.functional as F


def linear(layer, x):
    return x @ layer.weight.T + (0 if layer.bias is None else layer.bias)


def layer_norm(layer, x):
    centred = x - x.mean(-1, keepdim=True)
    return centred / (centred.square().mean(-1, keepdim=True) + layer.eps).sqrt() * layer.weight + layer.bias


def heads_of(layer, tokens, num_heads):
    return [part.unflatten(1, (num_heads, -1)).transpose(0, 1) for part in linear(layer.qkv, tokens).chunk(3, dim=1)]


def attention(layer, tokens, num_heads, adjust=lambda scores: scores):
    q, k, v = heads_of(layer, tokens, num_heads)
    scores = adjust(q @ k.mT / math.sqrt(q.shape[-1]))
    return linear(layer.proj, torch.cat(list(scores.softmax(-1) @ v), dim=1))


def cbam(layer, x):
    def mlp(vector):
        return linear(layer.fc2, linear(layer.fc1, vector).relu())

    tokens = x.flatten(0, 1)
    refined = torch.sigmoid(mlp(tokens.mean(0)) + mlp(tokens.max(0).values)) * x
    pooled = torch.stack([refined.mean(2), refined.max(2).values])
    return torch.sigmoid(F.conv2d(pooled, layer.conv.weight, padding=3))[0, :, :, None] * refined


def clusters(x, area):
    """Lists of raster indices."""
    unit = x.flatten(0, 1) / x.flatten(0, 1).norm(dim=1, keepdim=True)

    def split(group):
        half = math.ceil(len(group) / 2)
        for _ in range(3):
            first, second = unit[group[:half]].mean(0), unit[group[half:]].mean(0)
            scores = F.cosine_similarity(unit[group], first[None]) - F.cosine_similarity(unit[group], second[None])
            group = [token for _, token in sorted(zip(scores.tolist(), group, strict=True), key=lambda pair: -pair[0])]
        return group[:half], group[half:]

    groups = [list(range(len(unit)))]
    for _ in range(max(0, round(math.log2(len(unit) / area)))):
        groups = [child for group in groups for child in split(group)]
    return groups


def cluster_attention(layer, x, num_heads, area):
    tokens = x.flatten(0, 1)
    out = torch.full_like(tokens, math.nan)
    for members in clusters(x, area):
        out[members] = attention(layer, tokens[members], num_heads)
    return out.view_as(x)


def ehsa_scores(layer, scores, real):
    """GroupNorm(g * A), with the statistics taken over real queries and keys."""
    mean = scores[:, real][:, :, real].mean((1, 2))
    gated = torch.sigmoid(layer.gate_weight * mean + layer.gate_bias)[:, None, None] * scores
    seen = gated[:, real][:, :, real]
    return layer.norm_weight[:, None, None] * (gated - seen.mean()) / (seen.var(correction=0) + 1e-5).sqrt()


def position_bias(layer, window):
    rows, columns = torch.cartesian_prod(torch.arange(window[0]), torch.arange(window[1])).T
    table = layer.relative_position_bias_table.view(2 * window[0] - 1, 2 * window[1] - 1, -1)
    return table[rows[:, None] - rows + window[0] - 1, columns[:, None] - columns + window[1] - 1].permute(2, 0, 1)


def window_slices(x, window):
    for top in range(0, x.shape[0], window[0]):
        for left in range(0, x.shape[1], window[1]):
            yield slice(top, top + window[0]), slice(left, left + window[1])


def window_attention(layer, x, num_heads, window, shift, ehsa, record=lambda tokens, weights: None):
    """`record` gets each window's raster indices, with -1 for padding, and its softmax weights."""
    height, width, _ = x.shape
    x = F.pad(x.roll((-shift[0], -shift[1]), (0, 1)), (0, 0, 0, -width % window[1], 0, -height % window[0]))
    index = torch.arange(height * width).view(height, width).roll((-shift[0], -shift[1]), (0, 1))
    index = F.pad(index, (0, -width % window[1], 0, -height % window[0]), value=-1)
    real = torch.zeros(x.shape[:2], dtype=torch.bool)
    real[:height, :width] = True
    region = torch.zeros(x.shape[:2])
    region[x.shape[0] - shift[0] :] += 1
    region[:, x.shape[1] - shift[1] :] += 2
    bias = position_bias(layer, window)
    out = torch.empty_like(x)
    for here in window_slices(x, window):

        def adjust(scores, here=here):
            if ehsa:
                scores = ehsa_scores(layer, scores, real[here].flatten())
            scores = scores + bias - 100 * (region[here].reshape(-1, 1) != region[here].reshape(1, -1))
            record(index[here].flatten().tolist(), scores.softmax(-1))
            return scores

        out[here] = attention(layer, x[here].flatten(0, 1), num_heads, adjust).view_as(x[here])
    return out[:height, :width].roll(shift, (0, 1))


def hlsa(layer, x, num_heads, window):
    z = layer_norm(layer.norm, x)
    s = linear(layer.score, z)
    windows = list(window_slices(x, window))  # those at the edge are simply smaller
    summaries = torch.cat([s[here].flatten(0, 1).softmax(0).T @ z[here].flatten(0, 1) for here in windows])
    out = torch.empty_like(x)
    for here, results in zip(windows, attention(layer, summaries, num_heads).split(s.shape[2]), strict=True):
        out[here] = s[here].sigmoid() @ results
    return out


def corners(x):
    """The four tokens of every 2x2 block, in the order of Swin's patch merging."""
    x = F.pad(x, (0, 0, 0, x.shape[1] % 2, 0, x.shape[0] % 2))
    return [x[0::2, 0::2], x[1::2, 0::2], x[0::2, 1::2], x[1::2, 1::2]]


def shortcut(x):
    return torch.cat([sum(corners(x)) / 4] * 2, dim=2)


def local_conv(layer, x):
    """Each channel of a token becomes a weighted sum of that channel in the 3x3 tokens around it."""
    height, width, _ = x.shape
    z = F.pad(layer_norm(layer.norm, x), (0, 0, 1, 1, 1, 1))
    shifted = [z[i : i + height, j : j + width] * layer.conv.weight[:, 0, i, j] for i in range(3) for j in range(3)]
    return sum(shifted) + layer.conv.bias


def stages(
    model, image, num_heads, clustered=False, cbam_on=False, ehsa_on=False, hlsa_on=False, skip_on=False, conv_on=False
):
    """The output of each stage of a model built for 224 px with window 7, for one image (3, H, W)."""
    image = F.pad(image, (0, -image.shape[2] % 4, 0, -image.shape[1] % 4))
    stem = model.patch_embed
    x = layer_norm(stem.norm, F.conv2d(image, stem.proj.weight, stem.proj.bias, stride=4).permute(1, 2, 0))
    outputs = []
    for index, (stage, heads) in enumerate(zip(model.layers, num_heads, strict=True)):
        if index:
            x = linear(stage.downsample.reduction, layer_norm(stage.downsample.norm, torch.cat(corners(x), dim=2)))
        for i, block in enumerate(stage.blocks):
            z = layer_norm(block.norm1, x)
            if i % 2 and clustered:
                x = x + cluster_attention(block.attn, cbam(block.cbam, z) if cbam_on else z, heads, 49)
            else:
                shift = (3, 3) if i % 2 and index < 3 else (0, 0)
                x = x + window_attention(block.attn, z, heads, (7, 7), shift, ehsa_on)
            x = x + linear(block.mlp.fc2, F.gelu(linear(block.mlp.fc1, layer_norm(block.norm2, x))))
            if i % 2 and conv_on:
                x = x + local_conv(block.local, x)
            if i % 2 and hlsa_on:
                x = x + hlsa(block.hlsa, x, max(1, heads // 3), (7, 7))
        if index and skip_on:
            x = x + stage.skip * shortcut(outputs[-1])
        outputs.append(x)
    return outputs


def logits(model, last_stage):
    return linear(model.head.fc, layer_norm(model.norm, last_stage).mean((0, 1)))
