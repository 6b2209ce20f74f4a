"""CAP from one run to the next, and what receivers ask of it."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from lxml import etree

import xdownscale as xd
from tests.alerts.receivers import (
    accepted,
    in_force,
    named,
    polygons,
    read,
    reference,
    references,
    text,
    texts,
)
from tests.verification.builders import field
from xdownscale import errors

RULE = xd.Rule("tp", above={"yellow": 30, "orange": 60, "red": 90})
REGIONS = {"coast": (10, -0.1, 10.2, 0.1)}
ISSUER = {"sender": "duty@example.org", "web": "https://example.org", "contact": "112"}
NAN = np.nan
#: An hour's rain in the region's two halves. "y" is yellow in one, with no data in the other.
HOURS = {".": (0, 0), "Y": (40, 40), "O": (70, 70), "R": (99, 99), "?": (NAN, NAN), "y": (40, NAN)}
LETTERS = {"Moderate": "Y", "Severe": "O", "Extreme": "R", "Unknown": "?"}
ITALIAN = {
    "headline": "Allerta {level} per {event}: {place}",
    "description": "Fino a {peak}, {chance}.",
    "instruction": {"rain": {"red": "Salire ai piani alti."}},
    "all_clear": "Revocata l'allerta {level} per {event}",
    "unknown": "Dati insufficienti: {place}",
    "words": {"red": "rossa", "rain": "pioggia", "coast": "costa", "share of members": "membri"},
}


def hour(number):
    return pd.Timestamp("2023-05-16") + pd.Timedelta(hours=number)


def rain(letters, start=0):
    values = np.array([[HOURS[letter]] * 2 for letter in letters])
    return field(values, start=hour(start + 1)).ews.standardize(
        init_time=hour(start), accumulation="1h"
    )


@cache
def run(letters, start=0):
    """The warnings of a run that begins at the hour ``start``, with a letter for each hour."""
    return xd.warn(rain(letters, start), RULE, regions=REGIONS)


def issue(folder, letters, start=0, **options):
    options = {"previous": folder, "status": "Actual", "sent": hour(start), **ISSUER, **options}
    return [accepted(path) for path in xd.to_cap(run(letters, start), folder, **options)]


def shown(folder, now=0, hours=6):
    """What a receiver shows for each hour. No two messages may claim the same."""
    letters = ["."] * hours
    for _, severity, onset, end in in_force(folder, hour(now)):
        for number in (n for n in range(hours) if onset <= hour(n) < end):
            assert letters[number] == "."
            letters[number] = LETTERS[severity]
    return "".join(letters)


def test_yellow_the_same_red_and_dry(tmp_path):
    folder = tmp_path / "new"
    (alert,) = issue(folder, "....YY")
    assert issue(folder, "...YY", 1) == []
    (update,) = issue(folder, "..RR", 2)
    (clear,) = issue(folder, "...", 3)
    assert issue(folder, "..", 4) == []
    found = [
        [text(x, tag) for tag in ("msgType", "severity", "responseType")]
        for x in (alert, update, clear)
    ]
    assert found == [
        ["Alert", "Moderate", "Monitor"],
        ["Update", "Extreme", "Monitor"],
        ["Update", "Minor", "AllClear"],
    ]
    assert references(update) == [reference(alert)]
    assert references(clear) == [reference(alert), reference(update)]
    assert text(clear, "headline") == "The red rain warning for coast is withdrawn"
    assert named(alert)["awareness_type"] == "10; rain"
    assert (shown(folder), len(list(folder.iterdir()))) == ("......", 3)


@pytest.mark.parametrize("sent", [None, hour(0)])
def test_a_rehearsal_needs_no_option_and_a_warning_can_return(tmp_path, sent):
    kinds = []
    for letters in ("YY", "YY", "RR", "..", "YY", "YY"):
        paths = xd.to_cap(run(letters), tmp_path, previous=tmp_path / "*.xml", sent=sent)
        kinds.append([text(read(path), "msgType") for path in paths])
    assert kinds == [["Alert"], [], ["Update"], ["Update"], ["Alert"], []]
    assert len(list(tmp_path.iterdir())) == 4


@pytest.mark.parametrize(
    ("first", "second", "start", "expected", "messages"),
    [
        ("YYYY..", "YYY..", 1, ".YYY..", 0),  # under way, and so with a later onset
        ("YYYYYY", "YYRRYY", 0, "YYRRYY", 3),
        ("YYRRYY", "OOOOOO", 0, "OOOOOO", 1),
        ("YY....", "....YY", 0, "....YY", 1),
        ("YYRRYY", "..RR..", 0, "..RR..", 2),
        ("RR....", "....", 2, "......", 0),  # it has expired by itself
        ("..RR..", "??????", 0, "??RR??", 2),
        ("RRRRRR", "..????", 0, "..RRRR", 1),
        ("..RR..", "..yy..", 0, "..RR..", 0),  # the gap could hide the red
        ("..RR..", "..Yy..", 0, "..YR..", 2),
        ("....RR", "...", 0, "....RR", 0),  # a shorter run
        ("..RRRR", "..RR", 0, "..RRRR", 0),
        ("??????", "..YY..", 0, "..YY..", 1),
        ("??????", "......", 0, "......", 1),
    ],
)
def test_what_a_receiver_shows_after_two_runs(tmp_path, first, second, start, expected, messages):
    issue(tmp_path, first)
    assert len(issue(tmp_path, second, start)) == messages
    assert shown(tmp_path, start) == expected
    assert issue(tmp_path, second, start) == []


@given(
    st.lists(
        st.sampled_from(["..YY", "YRRY", "????", "R?y.", "....", "OO", "?R.Y"]),
        min_size=3,
        max_size=3,
    ),
    st.booleans(),
)
def test_each_hour_shows_the_last_run_that_could_tell(tmp_path_factory, runs, unknown):
    folder, expected = tmp_path_factory.mktemp("cap"), ["."] * 6
    for start, letters in enumerate(runs):
        issue(folder, letters, start, unknown=unknown)
        for number, letter in enumerate(letters, start):
            if letter not in "?y" or expected[number] in ".?":
                expected[number] = "." if letter == "?" and not unknown else letter.upper()
        assert shown(folder, start)[start:] == "".join(expected[start:])


def test_the_hours_already_past_keep_a_long_total_in_force(tmp_path):
    rule, whole = xd.Rule("tp", above={"red": 150}, window="4h"), rain("YYYY..")
    past = whole.isel(lead_time=[0, 1]).assign_coords(init_time=hour(2))
    past = past.assign_coords(lead_time=past["lead_time"] - pd.Timedelta("2h"))
    for start, data in ((0, whole), (2, xr.concat([past, rain("YY..", 2)], "lead_time"))):
        warnings = xd.warn(data, rule, regions=REGIONS)
        xd.to_cap(warnings, tmp_path, previous=tmp_path, sent=hour(start), **ISSUER)
    assert (shown(tmp_path, 2), len(list(tmp_path.iterdir()))) == ("..RR..", 1)


def test_only_what_this_run_judged_is_withdrawn(tmp_path):
    issue(tmp_path, "RR")
    assert issue(tmp_path, "..", status="Test") == issue(tmp_path, "..", sender="other") == []
    options = {"previous": tmp_path, "status": "Actual", "sent": hour(0), **ISSUER}
    for other in ({"region": ["hills"]}, {"rule": ["another"]}):
        assert xd.to_cap(run("..").assign_coords(other), tmp_path, **options) == []
    assert shown(tmp_path) == "RR...."


def test_a_new_certainty_or_outline_is_an_update_and_a_new_peak_is_not(tmp_path):
    def sent(wet, amount=95, regions=REGIONS):
        data = field(np.multiply.outer(amount * (np.arange(10) < wet), np.ones((2, 2, 2))))
        warnings = xd.warn(data.assign_attrs(calibrated_by="a model"), RULE, regions=regions)
        return [
            text(read(x), "certainty") for x in xd.to_cap(warnings, tmp_path, previous=tmp_path)
        ]

    assert [sent(5), sent(8), sent(9, 120)] == [["Possible"], ["Likely"], []]
    assert sent(9, regions={"coast": (10, 0, 10.2, 0.1)}) == ["Likely"]


def test_duplicates_from_before_are_all_replaced(tmp_path):
    copies = [xd.to_cap(run("YY"), tmp_path / "old", sent=hour(n), **ISSUER)[0] for n in (-2, -1)]
    assert issue(tmp_path / "new", "YY", previous=copies, status="Test") == []
    (update,) = issue(tmp_path / "new", "RR", previous=copies, status="Test")
    assert references(update) == [reference(read(path)) for path in copies]


def test_a_stale_run_cannot_go_out(tmp_path):
    long = "." * 47 + "R"
    for letters, sent in (("RR", None), ("RR", hour(2)), (long, hour(37))):
        with pytest.raises(errors.InputError, match="stale run"):
            issue(tmp_path, letters, sent=sent)
    assert not list(tmp_path.iterdir())
    assert len(issue(tmp_path, long, sent=hour(37), max_age="2D")) == 1
    with pytest.raises(errors.InputError, match="has gone out already"):
        issue(tmp_path, long, -1, sent=hour(38), max_age="2D")
    with pytest.raises(errors.InputError, match="the clock"):
        issue(tmp_path, "RR", 1)


def test_spells_that_have_ended_are_left_out(tmp_path):
    (left,) = issue(tmp_path, "RR.YYY", sent=hour(4), previous=None)
    assert (text(left, "severity"), text(left, "urgency")) == ("Moderate", "Immediate")


@pytest.mark.parametrize("call", ["write_bytes", "rename", "replace"])
def test_a_run_that_is_killed_sends_all_or_nothing(tmp_path, monkeypatch, call):
    whole, killed = tmp_path / "whole", tmp_path / "killed"
    issue(whole, "RRRRRR", feed="feed.atom")
    real, calls = getattr(Path, call), []

    def snapshot(*args):
        """The folder as a kill at this moment would leave it, with nothing cleaned up."""
        if len(calls) == (call != "rename"):
            shutil.copytree(whole, killed)
        calls.append(args)
        return real(*args)

    with monkeypatch.context() as patch:
        patch.setattr(Path, call, snapshot)
        assert len(issue(whole, "Y?.O??", feed="feed.atom")) == 4
    assert issue(killed, "Y?.O??", feed="feed.atom")
    assert shown(killed) == "YR.ORR"
    files = [{path.name: path.read_bytes() for path in x.iterdir()} for x in (whole, killed)]
    assert files[0] == files[1]


def test_runs_at_the_same_time_send_once(tmp_path):
    warnings = run("YRYRYR")
    with ThreadPoolExecutor(4) as pool:
        counts = pool.map(lambda _: len(xd.to_cap(warnings, tmp_path, previous=tmp_path)), range(4))
    assert sorted(counts) == [0, 0, 0, 6]


def test_the_feed(tmp_path):
    options = {"feed": "https://example.org/cap/feed.xml", "sender_name": "Centre <1>"}
    messages = [*issue(tmp_path, "YY", **options), *issue(tmp_path, "RR", 1, **options)]
    feed = etree.parse(tmp_path / "feed.xml").getroot()
    assert feed.tag == "{http://www.w3.org/2005/Atom}feed"
    assert feed.findtext("{*}author/{*}name") == "Centre <1>"
    entries = feed.findall("{*}entry")
    for part in (feed, *entries):  # RFC 4287 asks for exactly one of each
        assert [len(part.findall(f"{{*}}{tag}")) for tag in ("id", "title", "updated")] == [1] * 3
    assert len(set(texts(feed, "id"))) == 3
    assert texts(feed, "updated") == [f"2023-05-16T0{h}:00:00Z" for h in (1, 1, 0)]
    assert [entry.find("{*}link").get("href") for entry in entries] == [
        f"https://example.org/cap/{text(message, 'identifier')}.xml" for message in messages[::-1]
    ]
    for start, count in ((24, 2), (25, 1), (27, 0)):
        assert issue(tmp_path, "..", start, **options) == []
        assert len(texts(etree.parse(tmp_path / "feed.xml"), "entry")) == count


def test_languages_codes_and_instructions(tmp_path):
    options = {
        "texts": {"it-IT": ITALIAN, "en-GB": {"instruction": "Stay away from rivers."}},
        "geocodes": {"coast": {"EMMA_ID": "IT005", "NUTS3": ["ITH57", "ITH59"]}},
        "parameters": {"awareness_type": {"rain": "13; rain-flood"}},
        "response": {"red": "Prepare"},
        "prefix": "2.49.0.1.380.0",
        "timezone": "Europe/Rome",
    }
    members = xd.warn(rain("RR").expand_dims(member=[0, 1]), RULE, regions=REGIONS)
    (path,) = xd.to_cap(members, tmp_path, sent=hour(0), status="Actual", **ISSUER, **options)
    red = accepted(path)
    assert path.name.startswith("2.49.0.1.380.0.20230516000000.")
    assert texts(red, "headline") == [
        "Allerta rossa per pioggia: costa",
        "Red rain warning for coast",
    ]
    assert texts(red, "description")[0] == "Fino a 99 mm, membri 100%."
    assert texts(red, "instruction") == ["Salire ai piani alti.", "Stay away from rivers."]
    assert (text(red, "responseType"), named(red)["awareness_type"]) == (
        "Prepare",
        "13; rain-flood",
    )
    assert [one[1].text for one in red.iter("{*}geocode")] == ["IT005", "ITH57", "ITH59"] * 2
    (clear,) = issue(tmp_path, "..", **options)
    assert texts(clear, "headline")[0] == "Revocata l'allerta rossa per pioggia"
    assert "from 2023-05-16 02:00 CEST to 2023-05-16 04:00 CEST" in texts(clear, "description")[1]
    assert text(red, "expires") == text(clear, "expires") == "2023-05-16T04:00:00+02:00"
    assert not texts(clear, "instruction")


@pytest.mark.parametrize(
    ("variable", "options", "kind"),
    [
        ("gust", {"above": {"red": 30}, "hazard": "vento"}, "1; wind"),
        ("t2m", {"above": {"red": 280}}, "5; high-temperature"),
        ("t2m", {"below": {"red": 300}, "name": "gelo"}, "6; low-temperature"),
        ("t2m", {"above": {"red": 280}, "hazard": "Forest fire"}, "8; forest-fire"),
        ("index", {"above": {"red": 1}}, None),
    ],
)
def test_awareness_types(tmp_path, variable, options, kind):
    data = field(np.full((2, 2, 2), 290), "t2m")
    if variable != "t2m":
        data = data.copy(data=data / 8).rename(variable).assign_attrs(units="m s-1")
    (path,) = xd.to_cap(xd.warn(data, xd.Rule(variable, **options), regions=REGIONS), tmp_path)
    assert named(read(path)).get("awareness_type") == kind


def test_geocodes_stand_in_for_outlines(tmp_path):
    warnings = xd.warn(rain("RR").ews.aggregate(REGIONS), RULE)
    (path,) = xd.to_cap(warnings, tmp_path, geocodes={"coast": {"NUTS2": "ITI3"}})
    assert named(read(path), "geocode") == {"NUTS2": "ITI3"}


def test_islets_are_covered_by_few_valid_polygons(tmp_path):
    islets = shapely.points(np.random.default_rng(0).uniform((10.1, -0.1), (10.2, 0.1), (400, 2)))
    land = shapely.union_all(
        [shapely.box(10, -0.1, 10.09, 0.1), *shapely.buffer(islets, 5e-6, quad_segs=1)]
    )
    warnings = run("RR").assign_coords(outline=("region", [shapely.to_wkt(land, -1)]))
    found = polygons(read(xd.to_cap(warnings, tmp_path)[0]))
    assert shapely.MultiPolygon(found).is_valid
    assert shapely.get_num_coordinates(found).sum() <= 1000
    assert shapely.MultiPolygon(found).covers(land)
    assert shapely.box(9.99, -0.12, 10.22, 0.12).covers(shapely.MultiPolygon(found))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"texts": {"it": {"headline": "Allerta"}}}, "all_clear"),
        ({"texts": {"Italian language": ITALIAN}}, "such as 'it'"),
        ({"texts": {"en": {"instructions": "Go"}}}, "Did you mean 'instruction'"),
        ({"texts": {"en": {"instruction": {"red": "Leave {region}"}}}}, "in braces only"),
        ({"response": {"red": "Run"}}, "Unknown CAP response"),
        ({"parameters": {"level": "high"}}, "other names"),
        ({"geocodes": {"cost": {"NUTS2": "ITI3"}}}, "no codes for 'coast'"),
        ({"prefix": "../up"}, "prefix="),
        ({"web": "example.org"}, "whole address"),
        ({"feed": "../feed.atom"}, "feed="),
        ({"previous": True}, "expected a folder"),
        ({"previous": xr.Dataset({"level": 0})}, "holds Dataset; expected a folder"),
        ({"timezone": "Rome"}, "Europe/Rome"),
        ({"sent": "NaT"}, "not a time"),
    ],
)
def test_wrong_options_are_refused_on_a_calm_day(tmp_path, options, message):
    with pytest.raises(errors.InputError, match=message):
        issue(tmp_path, "..", **options)


def test_messages_that_cannot_be_followed_are_refused(tmp_path):
    with pytest.raises(errors.MissingFileError, match="first run"):
        issue(tmp_path, "RR", previous=tmp_path / "mistyped")
    with pytest.raises(errors.InputError, match="Pass a folder"):
        xd.to_cap(run("RR"), tmp_path / "all.xml", previous=tmp_path)
    (path,) = xd.to_cap(run("YR"), tmp_path / "all.xml")
    with pytest.raises(errors.InputError, match="several warnings"):
        xd.to_cap(run("YR"), tmp_path, previous=tmp_path)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(errors.InputError, match=r"all\.xml is not a whole"):
        xd.to_cap(run("YR"), tmp_path, previous=tmp_path)


@pytest.mark.parametrize(
    ("statistic", "later", "expected"),
    [
        (None, [30, 0, 0, 0], "..RRR."),  # 60 mm have fallen, and the last 30 are still to come
        (None, [0, 0, 0, 0], "......"),
        (None, [30, 0, 0, 200], "..RRRR"),
        ("mean", [30, 0, 0, 0], "..RRR."),
        ("max", [15, 0, 0, 0], "......"),
    ],
)
def test_a_warning_under_way_stands_while_its_window_is_open(tmp_path, statistic, later, expected):
    limit = {None: 90, "mean": 22, "max": 30}[statistic]
    rule = xd.Rule("tp", above={"red": limit}, window="4h", statistic=statistic)
    for start, amounts in ((0, [0, 60, 30, 0, 0, 0]), (2, later)):
        data = field(np.multiply.outer(amounts, np.ones((2, 2))), start=hour(start + 1))
        data = data.ews.standardize(init_time=hour(start), accumulation="1h")
        warnings = xd.warn(data, rule, regions=REGIONS)
        xd.to_cap(warnings, tmp_path, previous=tmp_path, sent=hour(start), **ISSUER)
    assert shown(tmp_path, now=2)[2:] == expected[2:]
