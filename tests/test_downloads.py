"""Downloads, against a server on the loopback interface."""

import hashlib
import io
import runpy
import tarfile
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from helpers import ROOT

from fgvc_nb.data import downloads
from fgvc_nb.data.downloads import Archive, download
from fgvc_nb.data.sources import open_data
from fgvc_nb.errors import UserError


def tar(files):
    with tarfile.open(fileobj=(body := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return body.getvalue()


@pytest.fixture
def serve(own_settings, monkeypatch):
    """Offer some bytes for download. `serve.asked` lists the requests."""
    own_settings()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(downloads, "ARCHIVES", {})  # no test can reach a real address
    offered = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            serve.asked.append(self.path)
            body, sent = offered.get(self.path, (b"", 0))
            self.send_response(200 if body else 404)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:sent])

    def serve(body, name="set.tgz", sent=None):
        offered[f"/{name}"] = body, sent
        return Archive(
            f"http://127.0.0.1:{server.server_port}/{name}", len(body), f"sha256:{hashlib.sha256(body).hexdigest()}"
        )

    serve.asked = []
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield serve
        server.shutdown()


def test_the_name_cub_fetches_once_and_states_the_size_first(serve, capsys):
    lists = {"classes": "1 a", "images": "1 a/x.jpg", "image_class_labels": "1 1", "train_test_split": "1 1"}
    archive = serve(tar({f"CUB_200_2011/{name}.txt": text for name, text in lists.items()}))
    downloads.ARCHIVES["cub"] = [replace(archive, size=3_000_000)]
    assert open_data("cub").benchmark == open_data("cub").benchmark == "cub"
    assert serve.asked == ["/set.tgz"]
    assert capsys.readouterr().out.startswith("Fetching cub: 3 MB")


@pytest.mark.parametrize("name", ["cub", "dogs", "inat2017", "pets"])
def test_each_script_unpacks_its_archives(serve, tmp_path, name):
    with zipfile.ZipFile(body := io.BytesIO(), "w") as zipped:
        zipped.writestr("labels.json", "{}")
    downloads.ARCHIVES[name] = [serve(tar({"images/a.txt": "a"})), serve(body.getvalue(), "labels.zip")]
    runpy.run_path(str(ROOT / "data_scripts" / f"{name}.py"), run_name="__main__")
    assert {path.name for path in (tmp_path / "data" / name).rglob("*.*")} == {"a.txt", "labels.json"}


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda serve, body: replace(serve(body), checksum="sha256:" + "0" * 64), "checksum"),
        (lambda serve, body: serve(body, sent=20), "Cannot download"),
        (lambda serve, body: serve(b""), "Cannot download.*404"),
        (lambda serve, body: serve(body[:-40]), "Cannot unpack"),
        (lambda serve, body: serve(tar({"ok.txt": "a", "../outside.txt": "b"})), "Cannot unpack"),
        (lambda serve, body: replace(serve(body), size=10**18), "GB free"),
    ],
)
def test_a_failed_download_leaves_no_data_and_can_be_repeated(serve, tmp_path, fault, cause):
    body = tar({"a.txt": "".join(map(str, range(5000)))})
    with pytest.raises(UserError, match=cause):
        download("set", [fault(serve, body)])
    assert not (tmp_path / "data/set").exists() and not list(tmp_path.rglob("*.txt"))
    assert (download("set", [serve(body)]) / "a.txt").read_text().endswith("4999")


def test_what_a_killed_unpacking_left_is_not_taken_for_data(serve, tmp_path):
    (left := tmp_path / "data/.unpacking-set").mkdir(parents=True)
    (left / "half.txt").touch()
    assert [path.name for path in download("set", [serve(tar({"a.txt": "a"}))]).iterdir()] == ["a.txt"]
