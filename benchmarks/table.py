"""The results as rows of Markdown. Each cell has one figure for each size."""

import math

COLUMNS = ["Job", "First call", "Accessor", "Function", "Dask", "MB", "Fastest peer", "Ratio"]
HEADING = f"| {' | '.join(COLUMNS)} |\n|{' --- |' * len(COLUMNS)}"
_MOST_GROWTH, _MOST_FOR_DASK, _LEAST_LEAD = 11, 2, 2


def _figure(value):
    if value is None or math.isnan(value):
        return "-"
    if value < 1.995:
        return f"{value:.2f}"
    return f"{value:.1f}" if value < 9.95 else f"{float(f'{value:.3g}'):.0f}"


def _cell(values, unit=1):
    figures = [_figure(None if value is None else value * unit) for value in values]
    return "" if set(figures) <= {"-"} else " / ".join(figures)


def row(name, results):
    """Times in milliseconds; the ratio is the fastest peer's time over our usual route's."""
    raced = [result for result in results if result.peers]
    fastest = [min(result.peers, key=result.peers.get) for result in raced]
    cells = [
        name,
        _cell([result.cold for result in results], 1e3),
        *(
            _cell([r.warm.get(way) for r in results], 1e3)
            for way in ("accessor", "function", "dask")
        ),
        _cell([result.peak for result in results if result.scale], 1e-6),
        ", ".join(dict.fromkeys(fastest)),
        _cell([result.lead for result in raced]),
    ]
    return f"| {' | '.join(cells)} |"


def misses(name, results):
    """Words for each target that a job misses."""
    by_scale = {result.scale: result for result in results}
    if usual := by_scale.get(1):
        if (slower := usual.warm.get("dask", 0) / usual.seconds) > _MOST_FOR_DASK:
            yield f"{name}: {slower:.1f} times as long through dask"
        if 10 in by_scale and (growth := by_scale[10].seconds / usual.seconds) > _MOST_GROWTH:
            yield f"{name}: {growth:.1f} times as long at ten times the size"
    for result in results:
        if result.peers and result.lead < _LEAST_LEAD:
            yield f"{name}: {result.lead:.1f} times its fastest peer at size {result.scale:g}"
