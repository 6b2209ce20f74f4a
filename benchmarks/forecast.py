"""FourCastNet at full size: the time of a step, and the memory of a regional forecast.

The weights are random, which changes neither figure.

    python benchmarks/forecast.py [step] [memory] [--steps 16] [--repeats 2] [--device cpu]

To approximate an AVX2 chip on an AVX-512 one, set ONEDNN_MAX_CPU_ISA=AVX2,
ATEN_CPU_CAPABILITY=avx2 and MKL_ENABLE_INSTRUCTIONS=AVX2.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
import xarray as xr
from torch.nn import functional as F

import xdownscale as xd
from xdownscale.models import pick_device
from xdownscale.networks.afno import AFNO, AFNOConfig, PrecipitationAFNO

# A typical value, its spread and its units, in the order of the network's channels.
WIND = (0, 5, "m s-1")
CHANNELS = {
    "u10": WIND,
    "v10": WIND,
    "t2m": (280, 5, "K"),
    "sp": (97000, 500, "Pa"),
    "msl": (101000, 500, "Pa"),
    "t850": (275, 5, "K"),
    "u1000": WIND,
    "v1000": WIND,
    "z1000": (800, 200, "m2 s-2"),
    "u850": WIND,
    "v850": WIND,
    "z850": (14000, 200, "m2 s-2"),
    "u500": WIND,
    "v500": WIND,
    "z500": (54000, 500, "m2 s-2"),
    "t500": (253, 5, "K"),
    "z50": (200000, 500, "m2 s-2"),
    "r500": (50, 5, "%"),
    "r850": (60, 5, "%"),
    "tcwv": (20, 2, "kg m-2"),
}


def plain_step(weights, x):
    """The backbone as one would first write it in PyTorch: whole tensors, FFTs and F.linear."""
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


@torch.no_grad()
def time_step(repeats, device):
    network = AFNO(AFNOConfig()).initialize(0).to(device)
    weights = network.state_dict()
    x = torch.randn(1, 20, 720, 1440, generator=torch.Generator().manual_seed(0)).to(device)
    forms = {"plain PyTorch": lambda: plain_step(weights, x), "xdownscale": lambda: network(x)}
    best, results = dict.fromkeys(forms, np.inf), {}
    for _ in range(repeats):
        for name, form in forms.items():
            start = time.perf_counter()
            results[name] = form()
            results[name][0, 0, 0, 0].item()  # waits for a GPU
            best[name] = min(best[name], time.perf_counter() - start)
    for name, seconds in best.items():
        print(f"  step, {name:14} {seconds:7.3f} s   {best['plain PyTorch'] / seconds:.2f}x")
    plain, ours = results.values()
    print(
        f"  largest difference {(plain - ours).abs().max():.1e}, on a spread of {plain.std():.1f}"
    )


def write_files(folder):
    networks = {"backbone": AFNO(AFNOConfig()), "rain": PrecipitationAFNO(AFNOConfig(20, 1))}
    for name, network in networks.items():
        torch.save({"model_state": network.initialize(0).state_dict()}, folder / f"{name}.ckpt")
    means, stds, _ = zip(*CHANNELS.values(), strict=True)
    np.save(folder / "means.npy", means)
    np.save(folder / "stds.npy", stds)
    rng = np.random.default_rng(0)
    state = xr.Dataset(
        coords={
            "time": [np.datetime64("2023-05-15T18", "ns")],
            "lat": np.linspace(90, -90, 721),
            "lon": np.arange(1440) / 4,
        }
    )
    for name, (mean, std, units) in CHANNELS.items():
        values = mean + std * rng.standard_normal((1, 721, 1440), np.float32)
        state[name] = ("time", "lat", "lon"), values, {"units": units}
    state.to_netcdf(folder / "state.nc")


def run_forecast(folder, steps, device):
    files = ("backbone.ckpt", "means.npy", "stds.npy", "rain.ckpt")
    model = xd.FourCastNet.from_files(*(folder / name for name in files))
    state = xr.load_dataset(folder / "state.nc")
    start = time.perf_counter()
    state.ews.forecast(steps, model=model, region="italy", device=device)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak * (1 if sys.platform == "darwin" else 1024)


def measure_memory(steps, device):
    def in_a_fresh_process(function, *arguments):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(function, *arguments).result()

    with tempfile.TemporaryDirectory() as folder:
        in_a_fresh_process(write_files, Path(folder))
        seconds, peak = in_a_fresh_process(run_forecast, Path(folder), steps, device)
    print(f"  {steps} steps over Italy with rain: {seconds:.1f} s, peak {peak / 1e9:.2f} GB")


def main(arguments=()):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", default=["step", "memory"], help="step, memory")
    parser.add_argument("--steps", type=int, default=16)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args(arguments)
    if unknown := set(options.parts) - {"step", "memory"}:
        parser.error(f"unknown part: {', '.join(unknown)}")
    print(
        f"FourCastNet, 720 x 1440, float32, random weights; {options.device}, "
        f"{torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"
    )
    if "memory" in options.parts:  # first: on Linux a child inherits its parent's peak
        measure_memory(options.steps, options.device)
    if "step" in options.parts:
        time_step(options.repeats, pick_device(options.device))


if __name__ == "__main__":
    main(sys.argv[1:])
