"""Train a forecaster three ways, and compare their accuracy and activity.

    python case_studies/rollout.py FILE --validation DATE --test DATE [--figures DIR]

FILE is any gridded series with sea-level pressure. Times before --validation train, those up to
--test pick the weights, and the rest are scored. One model is only pretrained, on single steps. Two
copies of it are fine-tuned for equally many updates: one without rollout, and one with a rollout
that grows to 72 h. --pretraining names another analysis on the same grid for the first stage.
Models this small say nothing about how an operational one, such as AIFS, responds.

FILE may be a pattern in quotes, of files as their provider delivers them. The manual's global case
is ERA5's sea-level pressure and 850 hPa vorticity, six-hourly at 2.5 degrees, from
https://cds.climate.copernicus.eu. Its North Atlantic case is NCEP's daily pressure, from
https://downloads.psl.noaa.gov/Datasets/ncep.reanalysis/Dailies/, which prepare.py's set ncep
cuts to DATA/global/ncep_psl_natlantic_daily_2001_2010.nc.
"""

import argparse
import copy
import time
from pathlib import Path

import numpy as np

import xdownscale as xd

HOUR = np.timedelta64(1, "h")
DAY, HORIZON = 24 * HOUR, 72 * HOUR


def train(first, second, args):
    def fit(name, model, series, **options):
        began = time.process_time()
        models[name] = model.fit(series, validation=args.validation, patience=None, **options)
        print(f"{name}: {time.process_time() - began:.0f} s of processor time", flush=True)
        if args.models:
            model.save(args.models / f"{name.replace(' ', '-')}.safetensors")
        return model

    models = {}
    base = fit("pretrained", xd.AFNOForecaster(), first, max_steps=args.steps)
    tuning = {"max_steps": args.tuning_steps, "seed": 1}
    fit("without rollout", copy.deepcopy(base), second, **tuning)
    fit("with rollout", copy.deepcopy(base), second, rollout=int(HORIZON // base.step), **tuning)
    return models


def show(title, ratio, low, high):
    print(title)
    for name in ratio["forecast"].values:
        values = (float(one.sel(forecast=name)) for one in (ratio, low, high))
        print("  {:16} {:.3f} ({:.3f} to {:.3f})".format(name, *values))


def show_rmse_ratio(title, scores, lead):
    at = scores.sel(lead_time=lead)
    show(title, *(1 - at[f"msl_rmse_skill{end}"] for end in ("", "_high", "_low")))


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("file", type=Path)
    parser.add_argument("--validation", required=True)
    parser.add_argument("--test", required=True, type=np.datetime64)
    parser.add_argument("--pretraining", type=Path)
    parser.add_argument("--every", type=int, default=1, help="start from every nth test time")
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--tuning-steps", type=int, default=150)
    parser.add_argument("--figures", type=Path)
    parser.add_argument("--models", type=Path, help="a folder to save the models in")
    args = parser.parse_args(arguments)
    data = xd.open_dataset(args.file).load()
    test = data.isel(time=data["time"] >= args.test)
    first = xd.open_dataset(args.pretraining) if args.pretraining else data
    models = train(*(one.isel(time=one["time"] < args.test) for one in (first, data)), args)

    step = models["pretrained"].step
    starts = test["time"].values[1 : -int(HORIZON // step) : args.every]
    job = {"steps": int(HORIZON // step), "init_time": starts, "variables": "msl"}
    forecasts = {name: test.ews.forecast(model=model, **job) for name, model in models.items()}
    persistence = test.ews.forecast(model=xd.Persistence(step), **job)
    normal = data["msl"].isel(time=data["time"] < np.datetime64(args.validation))
    normal = normal.mean("time", keep_attrs=True)
    print(f"{starts.size} test forecasts; 95% intervals in brackets")

    skill = xd.verify(forecasts, test["msl"], metrics="rmse", baseline=persistence)
    show_rmse_ratio("RMSE at 24 h over persistence's", skill, DAY)
    plain = forecasts.pop("without rollout")
    scores = xd.verify(forecasts, test["msl"], metrics="rmse", baseline=plain)
    show_rmse_ratio("RMSE at 72 h over that without rollout", scores, HORIZON)
    # Activity is the distance from the normal state, so scoring against that gives its interval.
    calm = test["msl"].copy(data=np.broadcast_to(normal.values, test["msl"].shape))
    activity = xd.verify(forecasts, calm, metrics="rmse", baseline=plain)
    show_rmse_ratio("Activity at 72 h over that without rollout", activity, HORIZON)
    forecasts["without rollout"] = plain
    metrics = ["rmse", "acc", "activity"]
    each = xd.verify(forecasts, test["msl"], metrics=metrics, climatology=normal)
    last = each.sel(lead_time=HORIZON, drop=True)
    last["msl_activity"] = last["msl_activity"] / last["msl_truth_activity"]
    print("At 72 h, with activity as a share of the truth's")
    print(last[[f"msl_{name}" for name in metrics]].to_dataframe().round(3).to_string())
    if args.figures:
        each.ews.plot.accuracy_activity().figure.savefig(args.figures / "accuracy_activity.png")
    return skill


if __name__ == "__main__":
    main()
