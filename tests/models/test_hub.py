"""Fetching a body from a hub that has its faults. It is a server on this machine."""

import collections
import http.server
import threading

import pytest
from huggingface_hub import constants

import capsjax
from capsjax.models.backbones import hub, published

import bodies

REVISION = "a" * 40


@pytest.fixture
def faults(tmp_path, monkeypatch):
    """For each file, the statuses and headers with which its next requests are answered."""
    folder, queued = bodies.write_dinov2(tmp_path / "body"), collections.defaultdict(list)

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            path = folder / self.path.rpartition("/")[2]
            status, extra = queued[path.name].pop(0) if queued[path.name] else (200, {})
            content = path.read_bytes() if status == 200 else b""
            self.send_response(status)
            usual = {"X-Repo-Commit": REVISION, "ETag": f'"{len(content):040}"'}
            for name, value in {**usual, "Content-Length": len(content), **extra}.items():
                self.send_header(name, str(value))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(hub._download.retry, "sleep", lambda _: None)
        yield queued
        server.shutdown()


def read():
    return published.read_architecture("mock/body")


def test_a_busy_hub_is_asked_again_and_the_revision_is_recorded(faults):
    faults["config.json"] += [(429, {})]
    faults["preprocessor_config.json"] += [(503, {})] * 2
    architecture = read()
    assert (architecture["mean"], architecture["revision"]) == (bodies.MEAN, REVISION)
    faults["model.safetensors"] += [(500, {})] * 99  # The cache needs no hub.
    assert read() == architecture and published.read_variables("mock/body", architecture)


@pytest.mark.parametrize(
    ("file", "answer", "message"),
    [
        ("preprocessor_config.json", (503, {}), "answers 503 for preprocessor_config.json"),
        ("model.safetensors", (429, {}), "answers 429 for model.safetensors"),
        ("config.json", (401, {"X-Error-Code": "GatedRepo"}), "is gated.*hf auth login"),
        ("config.json", (401, {"X-Error-Code": "RepoNotFound"}), "no public model of that name"),
    ],
)
def test_a_lasting_fault_is_named_and_leaves_nothing_wrong_behind(faults, file, answer, message):
    faults[file] += [answer] * 99
    with pytest.raises(capsjax.InputError, match=message):
        read()
    faults.clear()
    assert read()["mean"] == bodies.MEAN


def test_only_a_preprocessor_that_does_not_exist_gives_imagenets_mean(faults):
    faults["preprocessor_config.json"] += [(404, {"X-Error-Code": "EntryNotFound"})] * 99
    assert read()["mean"] == (0.485, 0.456, 0.406)
    faults["preprocessor_config.json"][:] = [(500, {})] * 99  # The cache knows that too.
    assert read()["mean"] == (0.485, 0.456, 0.406)
