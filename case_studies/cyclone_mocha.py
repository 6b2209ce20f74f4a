"""Track Cyclone Mocha (May 2023) in ERA5, and score forecasts of it against the best track.

    python case_studies/cyclone_mocha.py ERA5 IBTRACS [--model NAME ...] [--figures DIR]

ERA5 has sea-level pressure over the Bay of Bengal from 12 to 15 May, and IBTRACS is a NOAA file
that covers 2023. The default model, persistence, leaves the storm where it is. For
`--model fourcastnet --members 20`, ERA5 must hold that model's global fields.

Both are read as their providers deliver them.
ERA5 is at https://cds.climate.copernicus.eu, or use xd.sources.era5.
IBTrACS is in the folder v04r01/access/netcdf of
https://www.ncei.noaa.gov/data/international-best-track-archive-for-climate-stewardship-ibtracs/
"""

import argparse
from pathlib import Path

import xdownscale as xd

BAY = (80, 5, 100, 25)
STARTS = ["2023-05-12T00", "2023-05-12T12", "2023-05-13T00"]


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("era5")
    parser.add_argument("ibtracs")
    parser.add_argument("--model", nargs="+", default=["persistence"])
    parser.add_argument("--members", type=int)
    parser.add_argument("--figures", type=Path)
    args = parser.parse_args(arguments)
    era5, best = xd.open_dataset(args.era5), xd.read_ibtracs(args.ibtracs, storms="Mocha")
    analysed = xd.track_cyclones(era5.ews.crop(BAY), start=best)
    fit = xd.verify_tracks(analysed, best)
    print(
        f"ERA5 is {fit['position_error']:.0f} km from the best track on average. Its lowest "
        f"pressure is {analysed['msl'].min() / 100:.0f} hPa, against {best['msl'].min() / 100:.0f}."
    )
    job = {"init_time": STARTS, "region": BAY, "variables": "msl", "members": args.members}
    tracks = {
        name: xd.track_cyclones(era5.ews.forecast(8, model=name, seed=0, **job), start=best)
        for name in args.model
    }
    scores = xd.verify_tracks(tracks, best)
    print(scores[["position_error", "msl_bias", "count"]].to_dataframe().round().to_string())
    if args.figures:
        first = tracks[args.model[0]].isel(init_time=0)
        for name, ax in {
            "track": analysed.ews.plot.tracks(best),
            "pressure": analysed.ews.plot.central_pressure(best),
            "strike": first.ews.plot.strike_probability(best),
            "errors": scores.ews.plot.track_errors(),
        }.items():
            ax.figure.savefig(args.figures / f"mocha_{name}.png")
    return scores


if __name__ == "__main__":
    main()
