import json
import zipfile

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


def shapefile(folder, stem, shape, crs="EPSG:4326"):
    import pyogrio.raw

    names = [np.array([stem], object)]
    options = {"geometry_type": "Polygon", "crs": crs}
    pyogrio.raw.write(folder / f"{stem}.shp", shapely.to_wkb([shape]), names, ["NAME"], **options)
    return sorted(folder.glob(f"{stem}.*"))


def zipped(path, files, name=lambda file: file.name):
    with zipfile.ZipFile(path, "w") as archive:
        for file in files:
            archive.write(file, name(file))
            archive.writestr(f"__MACOSX/data/._{file.name}", b"\0\5\26\7")
            archive.writestr(f"data/{file.name}.json", "{}")
    return path


@pytest.mark.parametrize(
    "name",
    [
        lambda file: file.name,
        lambda file: f"export/my data v1.0/{file.name}",
        lambda file: f"data/{file.stem}{file.suffix.upper()}",
        lambda file: f"{file.stem}.{file.suffix[1:].title()}",
    ],
)
def test_a_shapefile_as_people_zip_it(tmp_path, name):
    files = shapefile(tmp_path, "Reno", shapely.box(500e3, 0, 501e3, 1e3), "EPSG:32632")
    path = zipped(tmp_path / "BASINS.ZIP", files, name)
    assert xd.read_regions(path)["Reno"].bounds[:2] == pytest.approx((9, 0), abs=1e-6)


def test_a_zip_of_several_files_asks_which(tmp_path):
    files = [
        *shapefile(tmp_path, "a", SQUARES[0]),
        geojson(tmp_path / "b.geojson", SQUARES[1:2], [{}]),
    ]
    for path in (tmp_path, zipped(tmp_path.parent / f"{tmp_path.name}.zip", files)):
        with pytest.raises(InputError, match=r"layer=.*a, b"):
            xd.read_regions(path)
        assert [xd.read_regions(path, layer=key)[key].bounds[0] for key in "ab"] == [10, 11]
    with pytest.raises(InputError, match="holds no shapes"):
        xd.read_regions(zipped(tmp_path / "none.zip", []))


@pytest.mark.parametrize("position", [0, 2])
@pytest.mark.parametrize("value", [np.nan, np.inf, None])
def test_a_vertex_that_is_no_number_is_refused(tmp_path, position, value):
    ring = [[10, 44], [11, 44], [11, 45], [10, 45]]
    ring[position][0] = value
    path = tmp_path / "basin.geojson"
    path.write_text(json.dumps({"type": "Polygon", "coordinates": [[*ring, ring[0]]]}))
    with pytest.raises(InputError, match="vertex"):
        xd.read_regions(path)


def test_a_projected_shape_across_180_degrees(tmp_path):
    # The Pacific Mercator has 150 E at x = 0, and 111,319.49 m to a degree.
    shape = shapely.box(29 * 111_319.49, 0, 31 * 111_319.49, 110_579.97)
    (found,) = xd.read_regions(shapefile(tmp_path, "a", shape, "EPSG:3832")[-2]).values()
    assert found.area == pytest.approx(2, rel=1e-3)
    assert found.contains(shapely.MultiPoint([(179.5, 0.5), (-179.5, 0.5)]))


def test_properties_keep_their_types(tmp_path):
    rows = [{"code": code, "day": "2023-05-16"} for code in (7, "7b")]
    path = geojson(tmp_path / "basins.geojson", SQUARES[:2], rows)
    assert list(xd.read_regions(path, name="code")) == [7, "7b"]
    assert list(xd.read_regions(path, name="day")) == ["2023-05-16"]


def test_a_feature_without_a_shape_is_named(tmp_path):
    path = geojson(tmp_path / "basins.geojson", SQUARES[:2], [{"name": "a"}, {"name": "b"}])
    content = json.loads(path.read_text())
    content["features"][1]["geometry"] = None
    path.write_text(json.dumps(content))
    with pytest.warns(UserWarning, match=r"features \[2\]"):
        assert list(xd.read_regions(path)) == ["a"]
