import json

import numpy as np
import pytest
import shapely

import xdownscale as xd
from xdownscale.errors import GridError, InputError

SQUARES = [shapely.box(n, 44, n + 1, 45) for n in (10, 11, 12)]


def geojson(path, shapes, rows, encoding="utf-8"):
    features = [
        {"type": "Feature", "geometry": shapely.geometry.mapping(shape), "properties": row}
        for shape, row in zip(shapes, rows, strict=True)
    ]
    path.write_text(
        json.dumps({"type": "FeatureCollection", "features": features}, ensure_ascii=False),
        encoding,
    )
    return path


def test_shapes_that_share_a_name_are_joined(tmp_path):
    rows = [
        {"basin": basin, "town": town}
        for basin, town in zip("aab", ["Forlì", "Imola", "Lugo"], strict=True)
    ]
    path = geojson(tmp_path / "basins.geojson", SQUARES, rows, "utf-8-sig")
    assert {name: shape.area for name, shape in xd.read_regions(path, name="basin").items()} == {
        "a": 2,
        "b": 1,
    }
    assert list(xd.read_regions(path)) == ["Forlì", "Imola", "Lugo"]
    with pytest.raises(InputError, match="Did you mean 'basin'"):
        xd.read_regions(path, name="basins")


@pytest.mark.parametrize("suffix", ["shp", "gpkg"])
def test_projected_shapes_come_out_in_degrees(tmp_path, suffix):
    import pyogrio.raw

    # UTM 32's false origin is on the equator at 9 E.
    shape, path = shapely.box(500e3, 0, 501e3, 1e3), tmp_path / f"basins.{suffix}"
    pyogrio.raw.write(
        path,
        shapely.to_wkb([shape]),
        [np.array(["Reno"], object)],
        ["NAME"],
        geometry_type="Polygon",
        crs="EPSG:32632",
    )
    assert xd.read_regions(path)["Reno"].bounds[:2] == pytest.approx((9, 0), abs=1e-6)
    bare = geojson(tmp_path / "bare.json", [shape], [{}])
    with pytest.raises(GridError, match="crs="):
        xd.read_regions(bare)
    assert xd.read_regions(bare, crs="EPSG:32632")["bare"].bounds[0] == pytest.approx(9)


def test_points_and_broken_files_are_refused(tmp_path):
    path = geojson(tmp_path / "towns.geojson", [shapely.Point(11, 44)], [{}])
    with pytest.raises(InputError, match="Expected polygons"):
        xd.read_regions(path)
    path.write_text(path.read_text()[:-9])
    with pytest.raises(InputError, match="Cannot read"):
        xd.read_regions(path)
