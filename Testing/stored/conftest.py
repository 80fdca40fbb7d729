import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    """Unpacks an archive of this folder into the working folder, which is a new one."""
    monkeypatch.chdir(tmp_path)

    def unpack_archive(name, into="."):
        with tarfile.open(Path(__file__).with_name(f"{name}.tar.gz")) as archive:
            archive.extraction_filter = lambda member, path: member
            archive.extractall(into)

    return unpack_archive
