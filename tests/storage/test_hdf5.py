import signal

import pytest

from cnn_mr.storage import hdf5


def test_ctrl_c_takes_effect_at_the_next_check(tmp_path):
    passed = []

    def write():
        with hdf5.new_file(tmp_path / "a.h5") as (_, check):
            signal.raise_signal(signal.SIGINT)
            passed.append("the signal")
            check()
            passed.append("the check")

    with pytest.raises(KeyboardInterrupt):
        write()
    assert passed == ["the signal"]
