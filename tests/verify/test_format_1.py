"""What version 0.1.0 wrote verifies, though its sums rounded in another way."""

import shutil

from support import ROOT

import streamguard as sg


def test_a_move_in_the_last_bit_after_large_ones(path):
    shutil.copytree(ROOT / "tests/stores/last-bit-1", path)
    assert sg.verify(path, replay=True).faults == []
