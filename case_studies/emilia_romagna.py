"""The Emilia-Romagna flood of May 2023, and the ten years before it, from coarsened observations.

    python case_studies/emilia_romagna.py ERACLITO.nc REGIONS.geojson OUTPUT_FOLDER

ERACLITO.nc holds Arpae's daily analysis (ERG5 Eraclito) with ``tp``, ``t2m`` and ``elevation``.
It is coarsened, downscaled again, verified against itself, and turned into warnings. That tests
downscaling alone: the input knows the day's weather, so nothing here is a forecast.

To get the data, download the files that `prepare.py --help` lists, and run

    python case_studies/prepare.py DOWNLOADS DATA eraclito

ERACLITO.nc is then DATA/fine/eraclito_emiliaromagna_daily.nc. The providers are:

Analysis  https://dati.arpae.it/dataset/erg5-eraclito
Regions   https://github.com/openpolis/geojson-italy, geojson/limits_IT_regions.geojson
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import xdownscale as xd

REGION = "Emilia-Romagna"
FLOOD, PEAK = slice("2023-05-14", "2023-05-19"), "2023-05-16"
# The shipped weights learned from this analysis for 2013-2018, and were chosen on 2019-2020.
PERIODS = {"all years": slice(None), "2021 on": slice("2021", None)}
LABEL = "Coarsened observations, downscaled again: not a forecast"
RAIN = xd.Rule(
    "tp", above={"yellow": "30 mm", "orange": "60 mm", "red": "90 mm"}, window="24h", min_area=0.1
)


def coarsened(truth, factor):
    """Block means, with missing cells added so that the blocks cover the whole region."""
    axes = {}
    for name in ("lat", "lon"):
        values = truth[name].values
        beyond = values[-1] + (values[-1] - values[-2]) * np.arange(1, -len(values) % factor + 1)
        axes[name] = np.append(values, beyond)
    return xd.coarsen(truth.reindex(axes), factor)


def warning_counts(fine, truth, regions):
    """Days at each level or above, against the warnings that the analysis itself gives."""
    area = {REGION: regions[REGION]}
    observed, tables = truth.ews.warn(RAIN, regions=area), {}
    warned = {name: data.ews.warn(RAIN, regions=area) for name, data in fine.items()}
    for period, days in PERIODS.items():
        for name, warnings in warned.items():
            counts = xd.verify_warnings(warnings.sel(time=days), observed).squeeze(drop=True)
            columns = ["hits", "misses", "false_alarms", "unknown"]
            tables[period, name] = counts.to_pandas()[columns]
    return pd.concat(tables, names=["period", "model"])


def run(truth, regions, folder, *, models=("terrain", "eteps"), factor=5, members=20):
    """Write the tables, figures, warnings and report. The first model issues the warnings."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    truth = truth[["tp", "t2m", "elevation"]].compute()
    coarse, elevation, ours = coarsened(truth, factor), truth["elevation"], models[0]
    fine = {name: coarse.ews.downscale(elevation, model=name) for name in ("bicubic", *models)}
    rivals = dict(fine)
    if members:
        rain = coarse[["tp"]].ews.downscale(elevation, model=ours, members=members, seed=0)
        rivals[f"{ours}, {members} members"] = rain
    counts = warning_counts(rivals, truth, regions)
    counts.to_csv(folder / "warning_counts.csv")

    unseen = {name: data.sel(time=PERIODS["2021 on"]) for name, data in fine.items()}
    baseline = unseen.pop("bicubic")
    metrics = ["bias", "mae", "rmse", "csi"]
    scores = xd.verify(unseen, truth, baseline=baseline, metrics=metrics, thresholds={"tp": [30]})
    scores.attrs["title"] = "Every day from 2021 on, not only the flood. The baseline is bicubic."
    xd.scorecard(scores).to_csv(folder / "scores_2021_on.csv")

    others = {name: fine[name] for name in fine if name != ours} | {"coarsened input": coarse}
    figure = fine[ours].ews.plot.compare(truth, "tp", label=ours, others=others, time=PEAK)
    figure.suptitle(f"{PEAK}. {LABEL}")
    figure.savefig(folder / "flood.png", dpi=150)
    plt.close(figure)

    flood = fine[ours].sel(time=FLOOD)
    warnings = flood.ews.warn(RAIN, regions=regions)
    xd.to_csv(warnings, folder / "warnings.csv")
    xd.to_geojson(warnings, folder / "warnings.geojson")
    xd.to_cap(warnings, folder / "cap", sent=FLOOD.start)
    title = f"{REGION}, May 2023. {LABEL}"
    xd.report(folder / "report.html", forecast=flood, warnings=warnings, scores=scores, title=title)

    table = xd.warning_table(warnings)
    for part in (LABEL, xd.scorecard(scores), counts, table[table["region"] == REGION]):
        print(part if isinstance(part, str) else part.to_string(), end="\n\n")
    return counts, warnings


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("analysis", help="the daily Eraclito file")
    parser.add_argument("regions", help="Italy's regions, named in the property reg_name")
    parser.add_argument("folder", help="where to write the results")
    parser.add_argument("--models", nargs="+", default=["terrain", "eteps"])
    parser.add_argument("--factor", type=int, default=5, help="5 gives 25 km, about ERA5's cells")
    parser.add_argument("--members", type=int, default=20, help="0 for no ensemble")
    options = parser.parse_args(arguments)
    return run(
        xd.open_dataset(options.analysis),
        xd.read_regions(options.regions, name="reg_name"),
        options.folder,
        models=options.models,
        factor=options.factor,
        members=options.members,
    )


if __name__ == "__main__":
    main()
