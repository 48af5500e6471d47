import os
import tempfile

import pytest

from lowrank_sdp.linalg import jit

pytestmark = pytest.mark.skipif(not hasattr(os, "geteuid"), reason="needs POSIX owners")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / f"lowrank_sdp-{os.geteuid()}"


def test_the_last_resort_for_the_cache_is_a_private_folder(folder):
    usual = jit.numba.config.CACHE_DIR
    assert jit._cached_in(jit._private_folder(), lambda x: 2 * x)(3) == 6
    assert list(folder.rglob("*.nbi"))
    assert folder.stat().st_mode & 0o777 == 0o700
    assert usual == jit.numba.config.CACHE_DIR


@pytest.mark.parametrize("flaw", ["open", "link", "open parent"])
def test_a_folder_that_others_could_fill_is_not_used(folder, flaw):
    if flaw == "link":
        folder.symlink_to(tempfile.mkdtemp())
    else:
        folder.mkdir(0o700)
        (folder if flaw == "open" else folder.parent).chmod(0o777)
    with pytest.raises(PermissionError):
        jit._private_folder()
