"""FourCastNet in float64 NumPy with true FFTs, and writers of its published file formats.

None of this uses the library. The weights are random and have no skill.
"""

import io
import json
import sys
import tarfile
import types
import zipfile
from unittest import mock

import numpy as np
import torch
from scipy.special import erf


def random_weights(
    inputs, outputs, *, seed=0, grid=(24, 48), patch=(4, 4), width=16, depth=2, groups=2
):
    rng = np.random.default_rng(seed)
    size = width // groups
    shapes = {
        "pos_embed": (1, grid[0] // patch[0] * (grid[1] // patch[1]), width),
        "patch_embed.proj.weight": (width, inputs, *patch),
        "patch_embed.proj.bias": (width,),
        "head.weight": (patch[0] * patch[1] * outputs, width),
    }
    block = {
        **{f"norm{n}.{part}": (width,) for n in "12" for part in ("weight", "bias")},
        **{f"filter.w{n}": (2, groups, size, size) for n in "12"},
        **{f"filter.b{n}": (2, groups, size) for n in "12"},
        "mlp.fc1.weight": (4 * width, width),
        "mlp.fc1.bias": (4 * width,),
        "mlp.fc2.weight": (width, 4 * width),
        "mlp.fc2.bias": (width,),
    }
    shapes |= {f"blocks.{i}.{name}": shape for i in range(depth) for name, shape in block.items()}
    weights = {}
    for name, shape in shapes.items():
        scale = 0.5 / np.sqrt(np.prod(shape[1:])) if name.endswith("weight") else 0.3
        weights[name] = (scale * rng.standard_normal(shape)).astype(np.float32)
    return weights


def random_rain_weights(inputs=20, **sizes):
    weights = {f"backbone.{k}": v for k, v in random_weights(inputs, 1, seed=1, **sizes).items()}
    kernel = np.random.default_rng(2).normal(0, 0.5, (1, 1, 3, 3)).astype(np.float32)
    return weights | {"conv.weight": kernel, "conv.bias": np.float32([1.0])}


def backbone(weights, x, shrinkage=0.01, fraction=1.0):
    """One pass over (channel, row, column)."""
    w = {name: value.astype(np.float64) for name, value in weights.items()}
    width, channels, p, q = w["patch_embed.proj.weight"].shape
    h, n = x.shape[1] // p, x.shape[2] // q
    t = np.einsum("dcab,ciajb->ijd", w["patch_embed.proj.weight"], x.reshape(channels, h, p, n, q))
    t = t + w["patch_embed.proj.bias"] + w["pos_embed"].reshape(h, n, width)

    def norm(v, key):
        v = (v - v.mean(-1, keepdims=True)) / np.sqrt(v.var(-1, keepdims=True) + 1e-6)
        return v * w[f"{key}.weight"] + w[f"{key}.bias"]

    def layer(z, key, number):
        weight, bias = w[f"{key}.w{number}"], w[f"{key}.b{number}"]
        return np.einsum("ijgc,gcd->ijgd", z, weight[0] + 1j * weight[1]) + bias[0] + 1j * bias[1]

    def partwise(function, z):
        return function(z.real) + 1j * function(z.imag)

    for key in sorted({name[:8] for name in w if name.startswith("blocks.")}):
        u = norm(t, f"{key}.norm1")
        f = np.fft.rfft2(u, axes=(0, 1), norm="ortho")
        f = f.reshape(h, n // 2 + 1, w[f"{key}.filter.w1"].shape[1], -1)
        a = partwise(lambda v: np.maximum(v, 0), layer(f, f"{key}.filter", 1))
        s = partwise(lambda v: v - v.clip(-shrinkage, shrinkage), layer(a, f"{key}.filter", 2))
        middle = h // 2 + 1
        kept = int(middle * fraction)
        s[: middle - kept] = s[middle + kept :] = s[:, kept:] = 0
        v = np.fft.irfft2(s.reshape(h, -1, width), s=(h, n), axes=(0, 1), norm="ortho") + u + t
        m = norm(v, f"{key}.norm2") @ w[f"{key}.mlp.fc1.weight"].T + w[f"{key}.mlp.fc1.bias"]
        m = m * (1 + erf(m / np.sqrt(2))) / 2
        t = v + m @ w[f"{key}.mlp.fc2.weight"].T + w[f"{key}.mlp.fc2.bias"]
    o = (t @ w["head.weight"].T).reshape(h, n, p, q, -1)
    return np.einsum("ijabc->ciajb", o).reshape(-1, h * p, n * q)


def log_rain(weights, x):
    """The precipitation network's output, (row, column)."""
    inner = {k.removeprefix("backbone."): v for k, v in weights.items() if "backbone" in k}
    y = np.pad(np.pad(backbone(inner, x)[0], ((0, 0), (1, 1)), "wrap"), ((1, 1), (0, 0)))
    windows = np.lib.stride_tricks.sliding_window_view(y, (3, 3))
    total = np.einsum("ijab,ab->ij", windows, weights["conv.weight"][0, 0])
    return np.maximum(total + weights["conv.bias"], 0)


def tensors(weights, prefix=""):
    return {prefix + name: torch.from_numpy(value) for name, value in weights.items()}


def write_ckpt(path, weights, prefix="module."):
    """As the original training code does, with a YAML float in the optimiser's state."""
    names = ["ruamel", "ruamel.yaml", "ruamel.yaml.scalarfloat"]
    modules = {name: types.ModuleType(name) for name in names}
    scalar = modules[names[-1]].ScalarFloat = type(
        "ScalarFloat", (float,), {"__module__": names[-1]}
    )
    rate = scalar(5e-4)
    rate._width = 4
    inner = "backbone." if "conv.bias" in weights else ""
    unused = {f"{inner}norm.{part}": np.ones(16, np.float32) for part in ("weight", "bias")}
    checkpoint = {
        "epoch": 1,
        "model_state": tensors(weights | unused, prefix),
        "optimizer_state_dict": {"param_groups": [{"lr": rate}]},
    }
    torch.save({}, io.BytesIO())  # so that nothing is first imported while modules are patched
    with mock.patch.dict(sys.modules, modules):
        torch.save(checkpoint, path)
    return path


def write_mdlus(path, weights, form="tar", **arguments):
    state = io.BytesIO()
    torch.save(tensors(weights) | {"device_buffer": torch.empty(0)}, state)
    members = {
        "args.json": json.dumps({"__name__": "AFNO", "__args__": arguments}).encode(),
        "metadata.json": b'{"mdlus_file_version": "0.1.0"}',
        "model.pt": state.getvalue(),
    }
    if form == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)
    else:
        with tarfile.open(path, "w") as archive:
            for name, content in members.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
    return path


def write_rain_zip(path, weights, means, stds):
    inner = write_mdlus(path.with_suffix(".mdlus"), weights, inp_shape=[1, 1])
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(inner, "precipitation_afno/precipitation_afno.mdlus")
        for name, values in (("global_means.npy", means), ("global_stds.npy", stds)):
            with archive.open(f"precipitation_afno/{name}", "w") as member:
                np.save(member, np.reshape(values, (-1, 1, 1)))
    return path
