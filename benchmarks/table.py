"""The results as rows of Markdown. Each cell has one figure for each size."""

import math

COLUMNS = ["Job", "First call", "Accessor", "Function", "Dask", "MB", "Fastest peer", "Ratio"]
HEADING = f"| {' | '.join(COLUMNS)} |\n|{' --- |' * len(COLUMNS)}"


def _figure(value):
    if value is None or math.isnan(value):
        return "-"
    return f"{value:.1f}" if value < 9.95 else f"{float(f'{value:.3g}'):.0f}"


def _cell(values, unit=1):
    figures = [_figure(None if value is None else value * unit) for value in values]
    return "" if set(figures) <= {"-"} else " / ".join(figures)


def row(name, results):
    """Times in milliseconds; the ratio is the fastest peer's time over our usual route's."""
    raced = [result for result in results if result.peers]
    fastest = [min(result.peers, key=result.peers.get) for result in raced]
    ratios = [min(r.peers.values()) / next(iter(r.warm.values())) for r in raced]
    cells = [
        name,
        _cell([result.cold for result in results], 1e3),
        *(
            _cell([r.warm.get(way) for r in results], 1e3)
            for way in ("accessor", "function", "dask")
        ),
        _cell([result.peak for result in results if result.scale], 1e-6),
        ", ".join(dict.fromkeys(fastest)),
        _cell(ratios),
    ]
    return f"| {' | '.join(cells)} |"
