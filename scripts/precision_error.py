"""How far FourCastNet's forecast in each precision is from that in float32, over 16 steps.

    python -m scripts.precision_error [--device cuda] [--model fourcastnet --start era5.nc]

By default the networks have the published size but RANDOM weights, and the start is made up. That
shows the rounding of each step, and not how trained weights make it grow.
"""

import argparse

import numpy as np

import xdownscale as xd
from benchmarks.cases.forecasting import random_fourcastnet
from xdownscale.errors import InputError

VARIABLES = ("t2m", "u10", "tp")
STEPS = (1, 4, 8, 16)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", help="by default a GPU if there is one")
    parser.add_argument("--model", help="a name or a file; by default random weights")
    parser.add_argument("--start", help="a file with a global state; needed with --model")
    options = parser.parse_args()
    if (options.model is None) != (options.start is None):
        parser.error("--model and --start go together")
    if options.model is None:
        model, start = random_fourcastnet(tiny=False, rain=True)
    else:
        model, start = xd.load_model(options.model), xd.open_dataset(options.start)

    def forecast(precision):
        given = {"model": model, "variables": VARIABLES, "device": options.device}
        return xd.forecast(start, STEPS[-1], precision=precision, **given).compute()

    exact = forecast("float32")
    print(f"Weights: {options.model or 'random'}. RMS difference, in % of the field's deviation.\n")
    print(f"| Precision | Field | {' | '.join(f'Step {step}' for step in STEPS)} |")
    print(f"|{' --- |' * (2 + len(STEPS))}")
    for precision in ("tf32", "float16", "bfloat16"):
        try:
            found = forecast(precision)
        except InputError:  # the device has no such arithmetic
            continue
        for name in VARIABLES:
            ours, theirs = (x[name].values[np.subtract(STEPS, 1)] for x in (found, exact))
            error = np.sqrt(np.mean((ours - theirs) ** 2, (1, 2), float))
            shares = 100 * error / theirs.std((1, 2), float)
            print(f"| {precision} | `{name}` | {' | '.join(f'{x:.2g}' for x in shares)} |")


if __name__ == "__main__":
    main()
