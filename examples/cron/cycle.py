"""One cycle of an unattended warning service: see "Running from cron" in the manual.

Copy it, and change the settings below. It is silent unless it fails, does nothing if the newest
run is done, and can be killed at any moment.
"""

import argparse
import fcntl
import logging
import os
import shutil
import sys
import time
from pathlib import Path

import pandas as pd
import xarray as xr

import xdownscale as xd

# The thresholds are for illustration: use your own service's.
RULES = [
    xd.Rule("tp", above={"yellow": "30 mm", "red": "90 mm"}, window="24h", min_area=0.1),
    xd.Rule("gust", above={"yellow": "70 km/h", "red": "110 km/h"}, elevation=(None, "1500 m")),
    xd.Rule("t2m", below={"yellow": "-5 degC"}, elevation=(None, "500 m"), hazard="frost"),
]
STEPS, MEMBERS, RESOLUTION, TIMEZONE = 12, 20, "2 km", "Europe/Rome"
CAP = {
    "status": "Test",  # "Actual", once you trust it
    "sender": "duty@example.org",
    "sender_name": "Example Civil Protection",
    "web": "https://example.org/bulletin.html",
    "contact": "https://example.org/contact",
    "feed": "https://example.org/cap/feed.atom",
    "timezone": TIMEZONE,
}
DAY, STAMP = pd.Timedelta("1D"), "%Y%m%d%H"
log = logging.getLogger("cycle")


def cycle(root, source):
    """Each stage ends by writing one file, and is skipped if that file is there."""
    regions = xd.read_regions(root / "regions.geojson", name="name")
    raw = xd.sources.ifs(STEPS, region=regions, source=source)
    start = pd.Timestamp(raw["init_time"].item())
    if pd.Timestamp.now("UTC").tz_convert(None) - start > 1.5 * DAY:
        sys.exit(f"The newest forecast began at {start} UTC. No newer warnings can be issued.")
    run = root / "archive" / start.strftime(STAMP)
    run.mkdir(parents=True, exist_ok=True)
    if not (run / "warnings.nc").exists():
        issue(root, run, raw, regions)
    if not (run / "calibration.safetensors").exists():
        learn(root, run, start)
    prune(root, start)


def issue(root, run, raw, regions):
    """Calibrate, downscale, warn, publish and archive."""
    if not (terrain := root / "terrain.nc").exists():
        write(terrain, xd.sources.elevation(regions, RESOLUTION).to_netcdf)
    # With the same seed and calibration, a second try gives the same warnings.
    fine = raw.load().ews.downscale(
        xd.open_dataset(terrain), members=MEMBERS, calibrate=calibration(root), seed=int(run.name)
    )
    earlier = sorted(root.glob("archive/*/warnings.nc"))
    last = xr.load_dataset(earlier[-1]) if earlier else None
    warnings = fine.ews.warn(RULES, regions=regions, previous=last)

    public = root / "public"
    messages = xd.to_cap(warnings, public / "cap", previous=public / "cap", **CAP)
    xd.to_csv(warnings, public / "warnings.csv")
    xd.to_geojson(warnings, public / "warnings.geojson")
    page = public / "bulletin.html"
    xd.report(page, forecast=fine, warnings=warnings, previous=last, timezone=TIMEZONE)

    write(run / "raw.nc", raw.to_netcdf)
    write(run / "members.nc", fine.to_netcdf)
    write(run / "warnings.nc", warnings.to_netcdf)
    log.info("%s: issued, with %d new CAP messages", run.name, len(messages))


def learn(root, run, start):
    """Score yesterday's run, and take the last days' errors into the calibration."""
    if not (tables := sorted(root.glob("observations/*.csv"))):
        return
    observed = xd.read_stations(tables, positions=root / "stations.csv")
    last = min(start, observed["time"].values.max())
    recent = [
        path.parent
        for path in sorted(root.glob("archive/*/warnings.nc"))
        if start - 4 * DAY <= started(path.parent) <= last - DAY / 4
    ]
    if not recent:
        log.info("%s: no observations of the last runs yet", run.name)
        return
    if yesterday := [folder for folder in recent if started(folder) <= start - DAY]:
        members = xd.open_dataset(yesterday[-1] / "members.nc").ews.regrid(observed)
        scores = xd.scorecard(members.ews.verify(observed))
        write(yesterday[-1] / "scores.csv", scores.to_csv)
    forecasts = xd.open_dataset([folder / "raw.nc" for folder in recent])
    calibration(root).update(forecasts, observed).save(run / "calibration.safetensors")
    log.info("%s: calibration updated from %d runs", run.name, len(recent))


def calibration(root):
    """The newest calibration; the shipped one until there is any."""
    saved = sorted(root.glob("archive/*/calibration.safetensors"))
    return xd.load_model(saved[-1]) if saved else xd.Calibration()


def prune(root, start):
    """Delete older downloads, ensembles after a week, and CAP messages after a month."""
    for folder in root.glob("cache/*/" + "[0-9]" * 10):
        if started(folder) < start:
            shutil.rmtree(folder)
    for file in root.glob("archive/*/members.nc"):
        if started(file.parent) < start - 7 * DAY:
            file.unlink()
    for file in root.glob("public/cap/*.xml"):
        if time.time() - file.stat().st_mtime > 30 * DAY.total_seconds():
            file.unlink()


def started(folder):
    return pd.to_datetime(folder.name, format=STAMP)


def write(path, save):
    """Write a file whole or not at all, as xdownscale's own exports do."""
    scratch = path.with_name(".partial-cycle")
    scratch.mkdir()
    save(scratch / path.name)
    (scratch / path.name).replace(path)
    scratch.rmdir()


def main(root, source="ecmwf"):
    with (root / "cycle.lock").open("w") as lock:
        try:  # the system releases the lock when the process ends, however it ends
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            log.info("another cycle is still running")
            return
        for scratch in list(root.rglob(".partial-*")):  # left by a cycle that was killed
            shutil.rmtree(scratch)
        os.environ["XDOWNSCALE_CACHE"] = str(root / "cache")
        cycle(root, source)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the service's own folder, with regions.geojson")
    parser.add_argument("--source", default="ecmwf", help="a mirror of ECMWF's open data")
    arguments = parser.parse_args()
    logging.basicConfig(filename=arguments.folder / "cycle.log", format="%(asctime)s %(message)s")
    logging.captureWarnings(True)
    log.setLevel(logging.INFO)
    main(arguments.folder, arguments.source)
