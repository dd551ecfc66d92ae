import pytest
from helpers import FAST, class_folders
from hypothesis import settings

from fgvc_nb.analysis.train import train
from fgvc_nb.settings import load_settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """Keep data and runs out of the checkout. Downloaded weights are shared with it."""
    folder = tmp_path_factory.mktemp("home")
    (folder / "settings.ini").write_text(f"[fgvc-nb]\ncache = {load_settings().cache}\ndevice = cpu\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FGVC_NB_SETTINGS", str(folder / "settings.ini"))
        yield folder


@pytest.fixture
def own_settings(tmp_path, monkeypatch):
    """Write a settings file that applies to this test alone."""

    def write(text="[fgvc-nb]\n", encoding="utf-8"):
        (tmp_path / "settings.ini").write_text(text, encoding=encoding)
        monkeypatch.setenv("FGVC_NB_SETTINGS", str(tmp_path / "settings.ini"))

    return write


@pytest.fixture(scope="session")
def data(home):
    """Three easy classes, with 8 training and 3 test pictures each. Tests must not change it."""
    sizes = {f"{split}/{name}": n for split, n in (("train", 8), ("test", 3)) for name in ("red", "green", "blue")}
    return class_folders(home / "colours", sizes)


@pytest.fixture(scope="session")
def run(home, data):
    """A finished run. Tests must not change it."""
    return train(data, home / "finished", **FAST)
