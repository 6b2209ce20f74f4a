"""The papers' networks as one would first write them in PyTorch, to time ours against."""

import torch
from torch import nn
from torch.nn import functional as F


def fourcastnet_step(weights, x):
    """The backbone with whole tensors, FFTs and F.linear."""
    tokens = F.conv2d(x, weights["patch_embed.proj.weight"], weights["patch_embed.proj.bias"], 8)
    tokens = tokens.permute(0, 2, 3, 1).contiguous() + weights["pos_embed"].view(90, 180, 768)
    for block in range(12):
        prefix = f"blocks.{block}."
        w = {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)}
        w1, b1, w2, b2 = (torch.complex(*w[f"filter.{name}"]) for name in ("w1", "b1", "w2", "b2"))
        normed = F.layer_norm(tokens, (768,), w["norm1.weight"], w["norm1.bias"], 1e-6)
        z = torch.fft.rfft2(normed, dim=(1, 2), norm="ortho")[:, :, :46].unflatten(3, (8, 96))
        z = torch.einsum("...gi,gio->...go", z, w1) + b1
        z = torch.view_as_complex(F.relu(torch.view_as_real(z)))
        z = torch.einsum("...gi,gio->...go", z, w2) + b2
        z = torch.view_as_complex(F.softshrink(torch.view_as_real(z), 0.01)).flatten(3)
        tokens = tokens + normed + torch.fft.irfft2(z, s=(90, 180), dim=(1, 2), norm="ortho")
        hidden = F.layer_norm(tokens, (768,), w["norm2.weight"], w["norm2.bias"], 1e-6)
        hidden = F.gelu(F.linear(hidden, w["mlp.fc1.weight"], w["mlp.fc1.bias"]))
        tokens = tokens + F.linear(hidden, w["mlp.fc2.weight"], w["mlp.fc2.bias"])
    patches = F.linear(tokens, weights["head.weight"]).view(-1, 90, 180, 8, 8, 20)
    return patches.permute(0, 5, 1, 3, 2, 4).reshape(x.shape)


def fourcastnet_operations():
    """The multiplications and additions in the matrix products of one step of our backbone."""
    tokens, width, modes = 90 * 180, 768, 90 * 46
    mlp = 2 * tokens * width * 3072
    mixing = 2 * modes * 8 * 192**2
    transforms = 2 * (tokens * 92 + modes * 2 * 180) * width
    return 2 * (12 * (mlp + mixing + transforms) + 2 * tokens * width * 1280)


def matrix_products(operations, device, library):
    """About this many float32 operations, in products of a shape that the device is best at."""
    rows = 2160 if device == "cpu" else 8448
    count = round(operations / (2 * rows * 3072 * 768))
    x, weight = torch.rand(rows, 3072, device=device), torch.rand(768, 3072, device=device)
    if library == "oneDNN":
        weight = torch.ops.mkldnn._reorder_linear_weight(weight, rows)
    for _ in range(count):
        if library == "oneDNN":
            y = torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], "")
        else:
            y = F.linear(x, weight)
    return y[0, 0].item()  # which waits for a GPU


class ETEPS(nn.Module):
    """The authors' layout, with random weights: 64 channels, batch norm and edge padding."""

    def __init__(self):
        super().__init__()

        def conv(inputs, outputs, size=3):
            return nn.Conv2d(inputs, outputs, size, padding=size // 2, padding_mode="replicate")

        def normed():
            return [conv(64, 64), nn.BatchNorm2d(64)]

        self.first = nn.Sequential(conv(3, 64, 9), nn.PReLU())
        self.blocks = nn.ModuleList(
            nn.Sequential(*normed(), nn.PReLU(), *normed()) for _ in range(8)
        )
        self.merge = nn.Sequential(*normed())
        self.last = nn.Sequential(conv(64, 64), nn.PReLU(), conv(64, 2, 9))

    def forward(self, inputs):
        features = first = self.first(inputs)
        for block in self.blocks:
            features = features + block(features)
        return self.last(first + self.merge(features))
