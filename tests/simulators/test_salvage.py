import numpy as np
import pytest

import l21

FRAME = {"box": l21.Box(10, 2), "redshifts": [9], "prior": l21.Prior({"a": (0, 1)}), "seed": 1}


@pytest.mark.parametrize("failure", [ZeroDivisionError, KeyboardInterrupt])
def test_the_runs_before_a_failure_are_kept_and_the_old_file_is_untouched(tmp_path, failure):
    def simulator(theta, seed):
        if theta[0] > 0.35:
            raise failure
        return np.full((1, 2, 2, 2), theta[0])

    (tmp_path / "suite.h5").write_text("old")
    with pytest.raises(failure, match="3 simulations that had finished"):
        l21.simulate(simulator, theta=[[0.1], [0.2], [0.3], [0.4]], out=tmp_path / "suite.h5", **FRAME)
    (kept,) = tmp_path.glob("suite-unfinished-*.h5")
    np.testing.assert_allclose(l21.load(kept).cubes[:, 0, 0, 0, 0], [0.1, 0.2, 0.3])
    assert (tmp_path / "suite.h5").read_text() == "old"
