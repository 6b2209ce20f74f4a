import hashlib
import pkgutil
import re
import subprocess
import sys

import numpy as np
import pytest

import xdownscale as xd
from xdownscale.downscaling.base import Downscaler
from xdownscale.errors import DownloadError, InputError, ModelError
from xdownscale.models import catalogue
from xdownscale.models.base import Forecaster
from xdownscale.models.devices import pick_device
from xdownscale.models.registry import list_models, load_model, register_model, resolve
from xdownscale.models.storage import write_tensors


class Offset(Downscaler):
    def __init__(self, label="plain", value=0.0):
        self.label, self.value = label, np.array([value])

    def settings(self):
        return {"label": self.label}

    def state(self):
        return {"value": self.value}

    def restore(self, state):
        self.value = state["value"]


@pytest.fixture
def saved(tmp_path):
    register_model("offset", Offset)
    model = Offset("mine", 2.5)
    model.provenance["trained_on"] = "nothing"
    model.save(tmp_path / "offset.safetensors")
    return tmp_path / "offset.safetensors"


def test_a_saved_model_comes_back(saved):
    model = load_model(saved)
    assert (model.label, model.value[0]) == ("mine", 2.5)
    assert model.provenance == {"trained_on": "nothing"}
    assert Offset().provenance == {}
    assert repr(model) == "<downscaler: Offset(label='mine')>"
    assert load_model(str(saved), label="other").label == "other"
    assert load_model(saved) is not model


def test_the_description_follows_the_weights(saved):
    assert re.fullmatch(r"Offset \(weights [0-9a-f]{12}\)", load_model(saved).describe())
    assert load_model(saved).describe() == Offset(value=2.5).describe() != Offset().describe()
    assert load_model("offset").describe().startswith("offset (")
    assert load_model("persistence").describe() == "persistence"


def test_a_model_loads_from_a_url(saved, server):
    server.files["/m"] = saved.read_bytes()
    sha256 = hashlib.sha256(saved.read_bytes()).hexdigest()
    assert load_model(f"{server.url}/m").value == 2.5
    assert load_model(f"{server.url}/m#sha256={sha256}").value == 2.5
    assert server.requests == ["/m"]
    with pytest.raises(DownloadError, match="SHA-256"):
        load_model(f"{server.url}/m#sha256={'0' * 64}")


def test_resolve_keeps_a_model_until_its_file_changes(saved):
    first = resolve(saved, Downscaler)
    assert resolve(str(saved), Downscaler) is first
    assert resolve(first, Downscaler) is first
    assert resolve("offset", Downscaler) is resolve("offset", Downscaler)
    Offset(value=9.0).save(saved)
    assert resolve(saved, Downscaler).value == 9


def test_only_a_model_that_nobody_can_alter_keeps_its_fingerprint(saved):
    own, shared = load_model(saved), resolve(saved, Downscaler)
    first = own.fingerprint()
    assert shared.fingerprint() == shared.fingerprint() == first
    own.value += 1
    own.save(saved)
    assert resolve(saved, Downscaler).fingerprint() == own.fingerprint() != first


def test_a_shared_network_follows_the_device_of_each_call(tmp_path, monkeypatch):
    load_model("terrain").save(tmp_path / "m")
    shared, moves = resolve(tmp_path / "m", Downscaler), []
    monkeypatch.setattr("xdownscale.models.network.pick_device", str)
    monkeypatch.setattr(shared.network, "to", lambda device: moves.append(device) or shared.network)
    for device in ("cpu", "cpu", "cuda", "cpu"):
        shared.move_to(device)
    assert moves == ["cpu", "cuda", "cpu"]
    assert not shared.network.training


def test_the_wrong_kind_is_refused_before_any_download(saved, server, monkeypatch):
    monkeypatch.setenv("XDOWNSCALE_MIRROR", server.url)
    with pytest.raises(ModelError, match="is a forecaster, and a downscaler is needed"):
        resolve("fourcastnet", Downscaler)
    assert server.requests == []
    with pytest.raises(ModelError, match="is a downscaler, and a forecaster is needed"):
        resolve(saved, Forecaster)
    with pytest.raises(ModelError, match="not an xdownscale model"):
        resolve(3, Forecaster)
    with pytest.raises(ModelError, match="pass an object"):
        resolve(Offset, Downscaler)


def test_unknown_names_and_paths(tmp_path):
    with pytest.raises(ModelError, match="Did you mean 'fourcastnet'"):
        load_model("forcastnet")
    with pytest.raises(FileNotFoundError, match="absent"):
        load_model(str(tmp_path / "absent.safetensors"))


def test_a_file_cannot_name_code(tmp_path):
    write_tensors(tmp_path / "m", {}, {"class": "wave:open", "settings": {}, "provenance": {}})
    with pytest.raises(ModelError, match="not registered"):
        load_model(tmp_path / "m")


def test_files_that_are_not_whole_models_are_refused(tmp_path):
    write_tensors(tmp_path / "m", {"a": np.zeros(1)}, {"epoch": 3})
    with pytest.raises(ModelError, match="no model"):
        load_model(tmp_path / "m")
    record = {"class": "Persistence", "settings": {}, "provenance": {}}
    write_tensors(tmp_path / "m", {"stray": np.zeros(1)}, record)
    with pytest.raises(ModelError, match="stray"):
        load_model(tmp_path / "m")


def test_an_unregistered_class_cannot_be_saved(tmp_path):
    with pytest.raises(ModelError, match="register_model"):
        Offset().save(tmp_path / "m")
    with pytest.raises(ModelError, match="built-in"):
        register_model("terrain", Offset)


def test_plug_ins_load_and_broken_ones_only_warn(tmp_path, monkeypatch, request):
    (tmp_path / "guest_models.py").write_text(
        "import xdownscale as xd\nclass Calm(xd.Forecaster): pass\n"
    )
    info = tmp_path / "guest-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: guest\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[xdownscale.models]\ncalm = guest_models:Calm\nbroken = guest_models:Absent\n"
        "persistence = guest_models:Calm\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    catalogue._plug_ins.cache_clear()
    request.addfinalizer(catalogue._plug_ins.cache_clear)
    with pytest.warns(RuntimeWarning, match="'broken'|'persistence'") as caught:
        names = list_models()
    assert [warning.category for warning in caught].count(RuntimeWarning) == 2
    assert {"calm", "terrain"} <= set(names)
    assert "broken" not in names
    assert type(load_model("persistence")).__name__ == "Persistence"
    load_model("calm").save(tmp_path / "m")
    assert type(load_model(tmp_path / "m")).__name__ == "Calm"


@pytest.mark.parametrize("key", catalogue.CLASSES)
def test_every_built_in_class_is_found_under_its_key(key):
    assert catalogue.class_key(pkgutil.resolve_name(catalogue.CLASSES[key])) == key


def test_importing_loads_no_heavy_library():
    code = (
        "import sys, xdownscale as xd; xd.forecast;"
        "xd.list_models(); xd.load_model('persistence');"
        "assert not {'torch', 'pooch', 'safetensors'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_devices():
    assert pick_device("cpu").type == "cpu"
    for absent in ("cuda:99", "abacus"):
        with pytest.raises(InputError, match="device='cpu'"):
            pick_device(absent)


def test_a_model_can_be_required_to_have_a_class(tmp_path):
    xd.Persistence().save(tmp_path / "model")
    assert isinstance(xd.load_model(tmp_path / "model", cls=xd.Forecaster), xd.Persistence)
    with pytest.raises(ModelError, match="of class Persistence; expected AFNOForecaster"):
        xd.load_model(tmp_path / "model", cls=xd.AFNOForecaster)
    with pytest.raises(ModelError, match="a downscaler is needed"):
        xd.load_model("fourcastnet", cls=xd.Downscaler)
