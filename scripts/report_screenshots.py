"""Write two reports, time them, and take screenshots for a desktop, a phone and print.

    python -m scripts.report_screenshots DATA_FOLDER OUTPUT_FOLDER

One is the Emilia-Romagna flood of May 2023, from coarsened observations. The other is a morning
run of three hazards: the bundled GFS forecast, opened lazily and downscaled to 20 members on
northern Italy at 2 km. That weekend was quiet, so its thresholds are far lower than a real
service's, and its "last run" is the same forecast at the GFS's own resolution.
DATA_FOLDER holds the files named below. The screenshots need Chromium on PATH.
"""

import shutil
import sys
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

import xdownscale as xd
from case_studies import emilia_romagna as study

SCREENS = {"desktop": (1280, 800), "phone": (390, 780)}
RULES = [
    xd.Rule("tp", above={"yellow": "5 mm", "orange": "15 mm", "red": "30 mm"}, window="24h"),
    xd.Rule(
        "t2m", above={"yellow": "29 degC", "orange": "31.5 degC", "red": "35 degC"}, min_area=0.1
    ),
    xd.Rule("gust", above={"yellow": "30 km/h", "orange": "45 km/h", "red": "70 km/h"}),
]


def flood(data, regions):
    truth = xd.open_dataset(data / "fine/eraclito_emiliaromagna_daily.nc")
    truth = truth[["tp", "t2m", "elevation"]].sel(time=study.FLOOD).compute()
    fine = study.coarsened(truth, 5).ews.downscale(truth.elevation, members=20, seed=0)
    warnings = fine.ews.warn(study.RAIN, regions=regions)
    return {"forecast": fine, "warnings": warnings, "title": f"May 2023. {study.LABEL}"}


def morning(data, regions, folder):
    xd.load_sample("north-italy-gfs")[["tp", "t2m", "gust", "elevation"]].to_netcdf(
        folder / "gfs.nc"
    )
    coarse = xd.open_dataset(folder / "gfs.nc")
    dem = xd.open_dataset(data / "terrain/italy_dem_icon2i_2km.nc").elevation
    fine = coarse.ews.downscale(dem.ews.crop((6.5, 43.6, 14.0, 47.1)), members=20, seed=0)
    regions = {name: shape for name, shape in regions.items() if shape.centroid.y > 44}
    return {
        "forecast": fine,
        "warnings": fine.ews.warn(RULES, regions=regions),
        "previous": coarse.compute().ews.warn(RULES, regions=regions),
        "title": "Northern Italy. Thresholds lowered for illustration",
    }


def write(path, label, **parts):
    wall, cpu = time.perf_counter(), time.process_time()
    xd.report(path, timezone="Europe/Rome", **parts)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"{label}: {wall:.2f} s ({cpu:.2f} s of CPU), {path.stat().st_size / 1e6:.2f} MB")
    return path


def photograph(paths):
    with sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-quic"]
        )
        for path in paths:
            for name, (width, height) in SCREENS.items():
                page = browser.new_page(viewport={"width": width, "height": height}, offline=True)
                page.on("pageerror", print)
                page.goto(path.resolve().as_uri())
                page.screenshot(path=path.with_name(f"{path.stem}-{name}.png"))
                page.screenshot(
                    path=path.with_name(f"{path.stem}-{name}-whole.png"), full_page=True
                )
            page.set_viewport_size({"width": 720, "height": 1020})
            page.emulate_media(media="print")
            page.screenshot(path=path.with_name(f"{path.stem}-print.png"), full_page=True)
        browser.close()


def main(data, folder):
    folder.mkdir(parents=True, exist_ok=True)
    regions = xd.read_regions(data / "terrain/italy_regions.geojson", name="reg_name")
    pages = [write(folder / "flood.html", "the flood", **flood(data, regions))]
    parts = morning(data, regions, folder)
    print(parts["forecast"]["tp"].data)
    pages.append(write(folder / "gfs.html", "the morning run, with all its computing", **parts))
    parts |= {name: parts[name].compute() for name in ("forecast", "warnings")}
    write(folder / "gfs.html", "the morning run's report alone", **parts)
    photograph(pages)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
