"""`wsod download`, against a server of the test's own."""

import hashlib
import io
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from wsod.cli import main
from wsod.data import download

INNER = "VOCdevkit/VOC2007"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) * site.takes_ranges
        site.starts.append(start)
        if (content := site.files.get(self.path)) is None:
            return self.send_error(404)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        self.wfile.write(content[start : site.cut])


@pytest.fixture
def site(monkeypatch, tmp_path):
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.files, server.starts, server.cut, server.takes_ranges = {}, [], None, True
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setitem(download.ARCHIVES, "voc2007", {})
    address = f"http://127.0.0.1:{server.server_port}"
    server.fetch = lambda: main(["download", "voc2007", f"--out={tmp_path}", f"--site={address}"])
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def offer(site, name, member, kind=tarfile.REGTYPE):
    stream, info = io.BytesIO(), tarfile.TarInfo(member)
    info.size, info.type, info.linkname = 3 * (kind == tarfile.REGTYPE), kind, ".."
    with tarfile.open(fileobj=stream, mode="w") as tar:
        tar.addfile(info, io.BytesIO(b"abc"))
    site.files[f"/voc2007/{name}"] = stream.getvalue()
    download.ARCHIVES["voc2007"][name] = hashlib.md5(stream.getvalue()).hexdigest()


@pytest.mark.parametrize("takes_ranges", [True, False])
def test_a_cut_download_carries_on_and_a_finished_one_is_left(site, tmp_path, capsys, takes_ranges):
    offer(site, "one.tar", f"{INNER}/JPEGImages/1.jpg")
    offer(site, "two.tar", f"{INNER}/JPEGImages/2.jpg")
    site.cut, site.takes_ranges = 700, takes_ranges
    assert site.fetch() == 1 and "carries on" in capsys.readouterr().err
    site.cut = None
    assert site.fetch() == 0 and site.starts == [0, 700 * takes_ranges, 0]
    images = sorted((tmp_path / INNER / "JPEGImages").iterdir())
    assert [image.read_bytes() for image in images] == [b"abc"] * 2

    images[0].write_text("edited")
    assert site.fetch() == 0 and images[0].read_text() == "edited" and len(site.starts) == 3


def test_a_wrong_checksum_or_a_missing_file_leaves_nothing(site, tmp_path, capsys):
    offer(site, "one.tar", f"{INNER}/1.jpg")
    site.files["/voc2007/one.tar"] += b"!"
    assert site.fetch() == 1 and "wrong MD5" in capsys.readouterr().err
    site.files.clear()
    assert site.fetch() == 1 and "404" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("member", "kind"),
    [
        (f"{INNER}/../../x", tarfile.REGTYPE),
        ("x", tarfile.REGTYPE),
        (f"{INNER}/x", tarfile.SYMTYPE),
    ],
)
def test_nothing_is_unpacked_outside_the_data_set(site, tmp_path, capsys, member, kind):
    offer(site, "one.tar", member, kind)
    assert site.fetch() == 1 and "no plain file" in capsys.readouterr().err
    assert {path.name for path in tmp_path.rglob("*")} == {"one.tar", "VOCdevkit"}
