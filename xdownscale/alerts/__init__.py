"""Warnings: rules, levels, their verification, and their export."""

from xdownscale.alerts.cap import to_cap
from xdownscale.alerts.export import to_csv, to_geojson
from xdownscale.alerts.rules import Rule
from xdownscale.alerts.skill import verify_warnings
from xdownscale.alerts.table import warning_table
from xdownscale.alerts.warn import warn

__all__ = ["Rule", "to_cap", "to_csv", "to_geojson", "verify_warnings", "warn", "warning_table"]
