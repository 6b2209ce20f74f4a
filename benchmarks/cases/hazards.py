"""Warnings with their exports and figures, and cyclones."""

import io

import numpy as np
import xarray as xr

import xdownscale as xd
from benchmarks import weather
from benchmarks.job import Job, case

RULE = xd.Rule("tp", above={"yellow": "10 mm", "red": "30 mm"}, window="24h", min_area=0.1)


def forecast(setting, members=0):
    shape = 16 if setting.scale else 4, setting.wide(300, 12), setting.wide(240, 12)
    runs = [weather.fields(*shape, step=0.03, seed=seed) for seed in range(members or 1)]
    return xr.concat([run[["tp"]] for run in runs], "member") if members else runs[0]


def basins(setting, data):
    return weather.regions(data, setting.wide(5, 1))


@case("warn, 10 members by region", by_region=True)
@case("warn, 10 members by cell", by_region=False)
def warn(setting, by_region):
    data = forecast(setting, 10)
    options = {"regions": basins(setting, data)} if by_region else {}
    return Job(xd.warn, data, (RULE,), options, {"member": 5})


@case("warn, hourly with a 72 h window")
def warn_hourly(setting):
    shape = setting.long(240, 72), setting.fixed(150, 12), setting.fixed(120, 12)
    rain = weather.fields(*shape, step=0.03, freq="h")["tp"]
    rule = xd.Rule("tp", above={"yellow": "150 mm", "red": "300 mm"}, window="72h")
    return Job(xd.warn, rain, (rule,), chunks={"time": 24})


def warnings(setting):
    data = forecast(setting)
    return xd.warn(data, RULE, regions=basins(setting, data))


@case("verify_warnings")
def verify_warnings(setting):
    issued = warnings(setting)
    return Job(xd.verify_warnings, issued, (issued,))


@case("to_cap", export=xd.to_cap, file="all.xml")
@case("to_geojson", export=xd.to_geojson, file="warnings.geojson")
@case("to_csv", export=xd.to_csv, file="warnings.csv")
@case("warning_table", export=xd.warning_table, file=None)
def exports(setting, export, file):
    return Job(export, warnings(setting), (setting.folder / file,) if file else ())


@case("to_cap, the same run again, with a feed")
def to_cap_again(setting):
    issued, folder = warnings(setting), setting.folder / "cap"
    xd.to_cap(issued, folder)
    return Job(xd.to_cap, issued, (folder,), {"previous": folder, "feed": "feed.atom"})


@case("plot.map")
def draw(setting):
    def saved(data):
        import matplotlib.pyplot as plt

        data.ews.plot.map("tp").figure.savefig(io.BytesIO())
        plt.close()

    return Job(saved, forecast(setting))


@case("report")
def report(setting):
    options = {"forecast": forecast(setting), "warnings": warnings(setting)}
    return Job(xd.report, setting.folder / "report.html", options=options)


@case("the morning run: files, 20 members, three rules, every export")
def morning_run(setting):
    """Northern Italy at 2 km from the GFS sample, on made-up ground. Nothing is loaded by hand."""
    folder, gfs = setting.folder, xd.load_sample("north-italy-gfs")
    gfs.drop_encoding().to_netcdf(folder / "gfs.nc")
    rows, columns = (175, 300) if setting.scale else (14, 24)
    lat, lon = 43.6 + 0.018 * np.arange(rows), 6.6 + 0.025 * np.arange(columns)
    dem = weather.fields(1, rows, columns, step=0.02)["elevation"].assign_coords(lat=lat, lon=lon)
    regions = weather.regions(dem, setting.fixed(3, 1))
    rules = [
        RULE,
        xd.Rule("t2m", above={"yellow": "28 degC", "red": "35 degC"}, min_area=0.1),
        xd.Rule("si10", above={"yellow": "20 km/h", "red": "60 km/h"}),
    ]

    def run(path):
        fine = xd.open_dataset(path).ews.downscale(
            dem, members=20 if setting.scale else 2, seed=0, device=setting.device
        )
        issued = fine.ews.warn(rules, regions=regions)
        xd.warning_table(issued)
        xd.to_csv(issued, folder / "warnings.csv")
        xd.to_geojson(issued, folder / "warnings.geojson")
        xd.to_cap(issued, folder / "cap", previous=folder / "cap")
        xd.report(folder / "report.html", forecast=fine, warnings=issued)
        issued.to_netcdf(folder / "warnings.nc")
        fine.to_netcdf(folder / "fine.nc")

    return Job(run, folder / "gfs.nc")


@case("report, 10 members and the last run")
def bulletin(setting):
    data, last = forecast(setting, 10), warnings(setting)
    options = {"forecast": data, "warnings": xd.warn(data, RULE, regions=basins(setting, data))}
    options |= {"previous": last, "timezone": "Europe/Rome"}
    return Job(xd.report, setting.folder / "report.html", options=options)


def storms(setting):
    """A deep low that drifts west through thousands of small ones, on the globe at 0.25 degrees."""
    steps = setting.long(4, 3)
    lat, lon = np.linspace(90, -90, 721), np.arange(1440) / 4
    lat, lon = (lat, lon) if setting.scale else (lat[280:320], lon[340:380])
    grid = xr.Dataset(coords={"lat": lat, "lon": lon})
    time = xr.date_range("2025", periods=steps, freq="6h")
    drift = xr.DataArray(np.arange(steps), {"time": time})
    low = 3000 * np.exp(-((grid.lon - 90 + drift) ** 2 + (grid.lat - 15) ** 2) / 4)
    rough = sum(
        size * weather.noise(lat.size, lon.size, width=cells)
        for cells, size in ((1, 10), (6, 60), (30, 400))
    )
    msl = (101000 - low.transpose("time", "lat", "lon") + rough).astype(np.float32)
    return msl.rename("msl").assign_attrs(units="Pa")


@case("track_cyclones")
def track_cyclones(setting):
    return Job(xd.track_cyclones, storms(setting), chunks={"time": 1})


def tracks(setting):
    """Best tracks, and an ensemble forecast of them."""
    rng, members, count = np.random.default_rng(0), setting.long(50, 2), setting.fixed(5, 1)
    lead = np.arange(1, setting.fixed(20, 3) + 1) * np.timedelta64(6, "h")
    start, names = np.datetime64("2025-01-01", "ns"), {"storm": np.arange(count)}
    walk = rng.normal(-0.3, 0.4, (2, members, count, lead.size)).cumsum(-1)
    lat, lon = 15 - walk[0] / 2, 90 + walk[1] + 20 * np.arange(count)[:, None]
    dims, pressure = ("member", "storm", "lead_time"), np.full(lat.shape, 97000.0)
    ahead = xr.Dataset(
        {"lat": (dims, lat), "lon": (dims, lon), "msl": (dims, pressure, {"units": "Pa"})},
        {**names, "lead_time": lead, "init_time": start, "valid_time": ("lead_time", start + lead)},
    )
    best = ahead.isel(member=0, lead_time=[0, *range(lead.size)]).reset_coords(drop=True)
    return ahead, best.rename(lead_time="time").assign_coords(time=[start, *(start + lead)])


@case("strike_probability")
def strike_probability(setting):
    step = 0.25 if setting.scale else 10
    grid = xr.Dataset(coords={"lat": np.arange(0, 45, step), "lon": np.arange(60, 180, step)})
    return Job(xd.strike_probability, tracks(setting)[0], (grid,))


@case("verify_tracks")
def verify_tracks(setting):
    ahead, best = tracks(setting)
    return Job(xd.verify_tracks, ahead, (best,))
