"""Downloads from a loopback server that is slow, busy or breaks off."""

import signal
import time

import numpy as np
import pytest

from capsjax.data.sets.download import FAILURES, download

from helpers import finish, serving, start

CONTENT = np.random.default_rng(0).bytes(2**21)


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(download.retry, "sleep", lambda seconds: None)


@pytest.mark.slow
@pytest.mark.parametrize(
    "faults", [["slow"], [503], [429, "cut", 503], ["cut", None, 503]], ids=str
)
def test_a_passing_fault_is_outlasted_with_a_progress_bar(tmp_path, faults, capsys):
    with serving(CONTENT, *faults) as server:
        assert download(server.url, tmp_path).read_bytes() == CONTENT
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_download_resumes_if_the_server_can(tmp_path, ranges):
    with serving(CONTENT, "cut", ranges=ranges) as server:
        assert download(server.url, tmp_path).read_bytes() == CONTENT
    assert server.starts[-1] == (len(CONTENT) // 2 if ranges else 0)


@pytest.mark.parametrize(("status", "requests"), [(404, 1), (503, 5)])
def test_a_lasting_fault_ends_it(tmp_path, status, requests):
    with serving(CONTENT, *[status] * 9) as server, pytest.raises(FAILURES, match=str(status)):
        download(server.url, tmp_path)
    assert len(server.starts) == requests


@pytest.mark.slow
def test_ctrl_c_ends_the_process_and_the_next_one_resumes(tmp_path, monkeypatch):
    script = """
import signal, sys
from capsjax.cli.main import main
from capsjax.data.sets.official import OFFICIAL
signal.signal(signal.SIGINT, signal.default_int_handler)
OFFICIAL["mnist"] = OFFICIAL["mnist"]._replace(urls=(sys.argv[1],))
sys.exit(main(["train", "--data=mnist"]))
"""
    monkeypatch.setenv("CAPSJAX_CACHE", str(tmp_path))
    with serving(CONTENT, "stall") as server:
        process = start("-c", script, server.url, cwd=tmp_path)
        while not any(part.stat().st_size for part in tmp_path.glob("downloads/mnist/*.part")):
            assert process.poll() is None, process.communicate()
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert finish(process, status=130).stderr.endswith("capsjax: stopped.\n")
        assert download(server.url, tmp_path / "downloads/mnist").read_bytes() == CONTENT
    assert server.starts[-1] > 0
