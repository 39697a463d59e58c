"""cryptsetup, in the guest, which has dm-crypt."""

import os
import shutil

import pytest

from moorage.host import files, luks
from moorage.util.quantity import MiB

pytestmark = [pytest.mark.guest, pytest.mark.timeout(900)]


def test_a_passphrase_is_in_no_argument_list_and_no_environment(tmp_path, monkeypatch):
    seen, wrapper, image = tmp_path / "seen", tmp_path / "cryptsetup", tmp_path / "image"
    real = shutil.which("cryptsetup")
    wrapper.write_text(f'#!/bin/sh\n{{ echo "$@"; env; }} >>{seen}\nexec {real} "$@"\n')
    wrapper.chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    files.make_image(image, 20 * MiB, sparse=True)
    old, new = b"the first passphrase", b"the second passphrase"

    luks.format_device(image, old, 16 * MiB, 512)
    luks.add_passphrase(image, old, new)
    luks.remove_passphrase(image, old)
    assert not luks.accepts(image, old)
    try:
        assert luks.open_device(image, "arguments", new)
    finally:
        assert luks.close("arguments")

    said = seen.read_bytes()
    assert said.count(b"--key-file=-") == 5
    assert old not in said
    assert new not in said
