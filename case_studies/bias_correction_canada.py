"""Out-of-sample bias correction of CanESM2 at two Canadian stations, beside xsdba and ibicus.

    python case_studies/bias_correction_canada.py FOLDER [--changes]

FOLDER holds ahccd_canada.nc and canesm2_hist_rcp85_canada.nc. Each half of the years is corrected
by a fit to the other half. A peer that is not installed is left out. With --changes, the script
prints the steps between days and how well the model's change is kept, there and in Iberia.

To get the data, download the files that `prepare.py --help` lists, and run

    python case_studies/prepare.py DOWNLOADS DATA canada

FOLDER is then DATA/stations. For --changes, prepare value and cnrm too. The providers are:

AHCCD and CanESM2  https://github.com/Ouranosinc/xclim-testdata
"""

import argparse
import importlib.util
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import xdownscale as xd

PERCENTILES = np.arange(1, 100)
PERIODS = [((1971, 2000), (2071, 2100)), ((1981, 2010), (2041, 2070)), ((1995, 2014), (2081, 2100))]
DEFAULT = "xdownscale QDM"


def ours(**settings):
    def run(observed, past, future):
        return xd.correct(future, xd.QuantileMapping(**settings).fit(past, observed)).values

    return run


def with_xsdba(method):
    def run(*data):
        import xsdba

        rain = data[0].name == "tp"
        observed, past, future = (
            side.reset_coords(drop=True).assign_attrs(units="mm/d" if rain else "K")
            for side in data
        )
        options = {"kind": "+", "group": "time.month", "nquantiles": 50}
        if rain:  # what its manual advises for precipitation
            options |= {"kind": "*", "adapt_freq_thresh": "0.1 mm/d"}
            observed, past, future = (
                xsdba.processing.jitter_under_thresh(side, "0.01 mm/d")
                for side in (observed, past, future)
            )
        fitted = getattr(xsdba, method).train(observed, past, **options)
        return fitted.adjust(future).transpose(*future.dims).values

    return run


def with_ibicus(method):
    def run(*data):
        from ibicus import debias

        rain = data[0].name == "tp"
        scale = 86400 if rain else 1
        tool = getattr(debias, method).from_variable("pr" if rain else "tas")
        columns = []
        for station in range(data[0].sizes["station"]):  # it takes no gaps
            series = [side.isel(station=station).dropna("time") for side in data]
            dates = [
                pd.to_datetime(s.time.dt.strftime("%Y-%m-%d").values).to_pydatetime()
                for s in series
            ]
            stamps = dict(zip(("time_obs", "time_cm_hist", "time_cm_future"), dates, strict=True))
            arrays = [s.values.astype(float)[:, None, None] / scale for s in series]
            columns.append(tool.apply(*arrays, progressbar=False, **stamps).ravel() * scale)
        return np.stack(columns, axis=1)

    return run


def contenders(peers):
    tools = {
        "raw": lambda observed, past, future: future.values,
        DEFAULT: ours(),
        "xdownscale QDM by month": ours(group="month"),
        "xdownscale QDM 31D": ours(group="31D"),
        "xdownscale EQM": ours(method="eqm"),
    }
    if peers and importlib.util.find_spec("xsdba"):
        tools["xsdba QDM"] = with_xsdba("QuantileDeltaMapping")
        tools["xsdba EQM"] = with_xsdba("EmpiricalQuantileMapping")
    if peers and importlib.util.find_spec("ibicus"):
        tools["ibicus QDM"] = with_ibicus("QuantileDeltaMapping")
        tools["ibicus QM"] = with_ibicus("QuantileMapping")
    return tools


def summary(values, month, rain):
    """For each station, the statistics whose absolute errors are the columns of the table."""
    values = values.reshape(-1, values.shape[-1]).T

    def percentiles(rows):
        ordered = (np.sort(row[np.isfinite(row)]) for row in rows)
        return np.array([np.interp(PERCENTILES, np.linspace(0, 100, x.size), x) for x in ordered])

    found = {"quantiles": percentiles(values)}
    found["by month"] = np.array([percentiles(values[:, month == m]) for m in range(1, 13)])
    found["99th"] = found["quantiles"][:, -1]
    for limit in (0.1, 1.0) if rain else ():
        share = (values >= limit - 1e-4).sum(1) / np.isfinite(values).sum(1)
        found[f"days >= {limit:g} mm, %"] = 100 * share
    return found


def errors(results, truth, samples, rng):
    """Each tool's errors: in sample 0 on the years as they were, then on resampled years."""
    years = truth.sizes["time"] // 365
    month, rain = truth.time.dt.month.values, truth.name == "tp"
    for sample in range(samples + 1):
        drawn = rng.integers(years, size=years) if sample else np.arange(years)
        right = summary(truth.values.reshape(years, 365, -1)[drawn], month, rain)
        for tool, values in results.items():
            if sample == 0 or tool == DEFAULT or tool.startswith(("xsdba", "ibicus")):
                found = summary(values.reshape(years, 365, -1)[drawn], month, rain)
                row = {key: np.abs(found[key] - right[key]).mean() for key in right}
                row["unsound"] = (~np.isfinite(values) | (values < 0)).sum()
                yield {"sample": sample, "variable": truth.name, "tool": tool, **row}


def mean_change(past, future, by):
    """The change in mean rain, in %, and in mean temperature, in K."""
    past, future = (run.groupby(by).mean().reset_coords(drop=True) for run in (past, future))
    change = future - past
    return change.assign(tp=100 * change["tp"] / past["tp"])


def changes(folder, simulated, observed):
    """The largest mean step between two days, and the largest error of a seasonal change."""
    gauges, *iberia = (
        xd.open_dataset(folder / f"{name}_iberia_djf.nc").load()[["tp", "t2m"]]
        for name in ("value", "cnrm_cm5_historical", "cnrm_cm5_rcp85")
    )
    iberia = [xd.regrid(run, gauges) for run in iberia]

    def step(run):
        steps = run["t2m_max"].sel(time=slice("1950", "2013")).diff("time")
        return float(abs(steps.groupby("time.dayofyear").mean()).max())

    def at_canada(run, past, future):
        return [run.sel(time=slice(*map(str, years))) for years in (past, future)]

    rows = {"observed": {"Canada, step, K": step(observed)}}
    for group in ("smooth", "month", "31D"):
        model = xd.QuantileMapping(group=group)
        run = xd.correct(simulated, model.fit(simulated, observed))
        rows[group] = row = {"Canada, step, K": step(run)}
        cases = {
            f"Canada, {past[0]}-{past[1]} to {future[0]}-{future[1]}": [
                at_canada(data, past, future) for data in (simulated, run)
            ]
            for past, future in PERIODS
        }
        model.fit(iberia[0], gauges)
        cases["Iberia"] = [iberia, [xd.correct(run, model) for run in iberia]]
        for case, pairs in cases.items():
            raw, corrected = (mean_change(*pair, "time.season") for pair in pairs)
            for name, error in abs(corrected - raw).max().items():
                row[f"{case}, {'rain, points' if name == 'tp' else 'warming, K'}"] = float(error)
        for level in (0.9, 0.99):
            raw, corrected = (
                [part["tp"].groupby("time.season").quantile(level) for part in pair]
                for pair in next(iter(cases.values()))
            )
            error = 100 * abs(corrected[1] / corrected[0] - raw[1] / raw[0]).max()
            row[f"Canada, rain's {level:.0%} quantile, points"] = float(error)
    return pd.DataFrame(rows).reindex(list(rows["smooth"]))


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--years", type=int, nargs=2, default=(1950, 2013))
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--samples", type=int, default=300, help="of the bootstrap")
    parser.add_argument("--changes", action="store_true")
    args = parser.parse_args(arguments)
    simulated, observed = (
        xd.open_dataset(args.folder / name).load()
        for name in ("canesm2_hist_rcp85_canada.nc", "ahccd_canada.nc")
    )
    observed = observed.sel(station=simulated["station"].values)
    if args.changes:
        with xr.set_options(use_numbagg=False):  # it would take a minute to compile
            print((table := changes(args.folder, simulated, observed)).round(2).to_string())
        return table
    halves = np.array_split(np.arange(args.years[0], args.years[1] + 1), 2)
    spans = [{"time": slice(str(half[0]), str(half[-1]))} for half in halves]
    rows, tools, rng = [], contenders(not args.no_peers), np.random.default_rng(0)
    np.random.seed(0)  # noqa: NPY002 (the peers draw from it)
    for name in ("t2m_max", "tp"):
        for train, test in (spans, spans[::-1]):
            data = observed[name].sel(train), simulated[name].sel(train), simulated[name].sel(test)
            with warnings.catch_warnings(action="ignore"):
                results = {label: tool(*data) for label, tool in tools.items()}
            samples = 0 if args.no_peers else args.samples
            rows += errors(results, observed[name].sel(test), samples, rng)
    scores = pd.DataFrame(rows).groupby(["sample", "variable", "tool"], sort=False).mean()
    print((table := scores.loc[0]).round(3).to_string())
    drawn = scores.drop(0, level="sample").drop(columns="unsound")
    if len(drawn):
        gaps = (drawn.xs(DEFAULT, level="tool") - drawn).drop(DEFAULT, level="tool")
        print("\nThe default's error less each peer's: 95% intervals from resampling whole years")
        print(gaps.groupby(["variable", "tool"]).quantile([0.025, 0.975]).round(3).to_string())
    return table


if __name__ == "__main__":
    main()
