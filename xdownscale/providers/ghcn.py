"""NOAA's GHCN-Daily files of one station each, whose values are in tenths and carry flags."""

import pandas as pd

_FIRST_COLUMNS = ["STATION", "DATE", "LATITUDE", "LONGITUDE", "ELEVATION", "NAME"]
_UNITS = {"PRCP": "0.1 mm", **dict.fromkeys(("TMAX", "TMIN", "TAVG"), "0.1 degC")}


def labelled_cells(cells: pd.DataFrame) -> pd.DataFrame:
    """Such a table with units in its headings, less the values that failed NOAA's quality checks.

    Any other table comes back as it is, and so do NOAA's exports in mm or inches, with decimals.
    """
    if cells.columns[:6].tolist() != _FIRST_COLUMNS or not {"PRCP", "PRCP_ATTRIBUTES"} <= {*cells}:
        return cells
    if not cells["PRCP"].str.fullmatch(r"-?\d*").all():
        return cells
    flags = {name: f"{name}_ATTRIBUTES" for name in cells if f"{name}_ATTRIBUTES" in cells}
    failed = r"[^,]*,\w"  # the flags are of measurement, quality and source
    sound = {name: cells[name].mask(cells[flags[name]].str.match(failed), "") for name in flags}
    headings = {name: f"{name} ({units})" for name, units in _UNITS.items()}
    return cells.assign(**sound).drop(columns=[*flags.values()]).rename(columns=headings)
