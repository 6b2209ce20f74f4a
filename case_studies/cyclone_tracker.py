"""How close the tracker comes to best tracks, with no position given to it.

    python case_studies/cyclone_tracker.py FOLDER

FOLDER holds boxes of ERA5 pressure. Its index.csv lists each `file` with the `sid` of its storm
(blank if there is none), and its best_tracks_tidy.csv has the columns sid, time, lat and lon.

To get the data, download the files that `prepare.py --help` lists, and run

    python case_studies/prepare.py DOWNLOADS DATA cyclones

FOLDER is then DATA/cyclones. The providers are:

ERA5 is fetched from Google's copy by xd.sources.era5.
IBTrACS is in the folder v04r01/access/netcdf of
https://www.ncei.noaa.gov/data/international-best-track-archive-for-climate-stewardship-ibtracs/
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import xdownscale as xd
from xdownscale.grids.sphere import distance, unit_vectors


def compare(path, fixes):
    era5 = xd.open_dataset(path)
    tracks = xd.track_cyclones(era5)
    inside = fixes["time"].isin(era5["time"].values)
    for name in ("lat", "lon"):
        inside &= fixes[name].between(era5[name].values.min(), era5[name].values.max())
    fixes = fixes[inside]
    at = tracks.sel(time=fixes["time"].values)
    away = distance(*(unit_vectors(one["lat"].values, one["lon"].values) for one in (at, fixes)))
    longest = max(away, key=lambda one: (one < 300).sum(), default=np.zeros(0))
    longest = longest[np.isfinite(longest)]
    return {
        "lowest hPa": float(era5["msl"].min()) / 100,
        "tracks": tracks.sizes["storm"],
        "fixes": len(fixes),
        "followed": longest.size,
        "median km": np.median(longest) if longest.size else np.nan,
    }


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args(arguments).folder
    best = pd.read_csv(folder / "best_tracks_tidy.csv", parse_dates=["time"])
    rows = {
        case.file: compare(folder / case.file, best[best["sid"] == case.sid])
        for case in pd.read_csv(folder / "index.csv").itertuples()
    }
    table = pd.DataFrame.from_dict(rows, orient="index")
    print(table.round(1).to_string())
    return table


if __name__ == "__main__":
    main()
