"""Zip and tar archives are read as their folders are, and nothing leaves the cache."""

import io
import shutil
import tarfile
import zipfile

import pytest

import capsjax
from capsjax.data.find import archives

from helpers import contents
from scenes import build, read


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CAPSJAX_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def pets(tmp_path):
    return build(tmp_path / "pets", {"cat/{}.png": None, "dog/{}.png": None})


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_an_archive_reads_as_its_folder(pets, kind, is_wrapped):
    archive = shutil.make_archive(pets, kind, *((pets.parent, "pets") if is_wrapped else [pets]))
    data = read(archive)
    assert (data.source, data.fingerprint()) == (archive, read(pets).fingerprint())


def test_it_is_unpacked_again_after_it_or_the_cache_has_changed(pets, tmp_path):
    archive = shutil.make_archive(pets, "zip", pets)
    before = read(archive).fingerprint()
    next((tmp_path / "cache").rglob("0.png")).unlink()
    assert read(archive).fingerprint() == before
    shutil.make_archive(build(pets, {"eel/{}.png": None}), "zip", pets)
    assert read(archive).class_names == ("cat", "dog", "eel")


@pytest.mark.parametrize(
    "name", ["../../../../out.png", "a\\..\\..\\out.png", "{}/out.png", "link"]
)
def test_nothing_is_written_outside_the_cache(tmp_path, name):
    member = tarfile.TarInfo(name.format(tmp_path))
    if name == "link":
        member.type, member.linkname = tarfile.SYMTYPE, str(tmp_path)
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        for each in (member, tarfile.TarInfo("link/out.png")):
            tar.addfile(each, io.BytesIO())
    with pytest.raises(capsjax.InputError, match="is a link or lies outside"):
        read(tmp_path / "a.tar")
    assert not list(tmp_path.rglob("out.png"))


def test_an_archive_over_the_limit_is_refused_before_it_is_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "_BYTES_FOR_ANY_ARCHIVE", 0)
    monkeypatch.setattr(archives, "_write", lambda *_: pytest.fail("A file was written."))
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/1.png", b"")
        archive.writestr("a/2.png", bytes(10**6))
    with pytest.raises(capsjax.InputError, match="which is the limit"):
        read(tmp_path / "a.zip")


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_a_broken_download_is_refused_and_leaves_nothing(pets, tmp_path, kind):
    archive = tmp_path / shutil.make_archive(pets, kind, pets)
    archive.write_bytes(archive.read_bytes()[:7001])
    with pytest.raises(capsjax.InputError, match="Download it again"):
        read(archive)
    assert all(path.suffix == ".lock" for path in contents(tmp_path / "cache"))


@pytest.mark.parametrize(
    "damage",
    [lambda x, at: x[: at + 100], lambda x, at: x[:at], lambda x, at: x[:at] + b"#" + x[at + 1 :]],
)
def test_a_tar_file_that_would_lose_a_class_is_refused(tmp_path, damage):
    build(tmp_path / "d", {f"{name}/{{}}.png": None for name in "abc"})
    shutil.make_archive(tmp_path / "d", "tar", tmp_path / "d")
    with tarfile.open(path := tmp_path / "d.tar") as tar:
        start = tar.getmember("./c").offset
    path.write_bytes(damage(path.read_bytes(), start))
    with pytest.raises(capsjax.InputError, match="cannot be unpacked"):
        read(path)


def test_names_in_a_zip_file_are_utf8_whatever_it_says(tmp_path):
    build(tmp_path / "d", {"b__nin/{}.png": None, "malin/{}.png": None})
    shutil.make_archive(tmp_path / "d", "zip", tmp_path / "d")
    content = (path := tmp_path / "d.zip").read_bytes()
    path.write_bytes(content.replace(b"b__nin", "bénin".encode()))
    assert read(path).class_names == ("bénin", "malin")
    path.write_bytes(content.replace(b"b__nin", "bénins".encode("cp850")))
    with pytest.raises(capsjax.InputError, match="not in UTF-8"):
        read(path)
