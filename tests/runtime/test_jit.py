import os
import subprocess
import sys

from tests.conftest import ROOT

# The joint fit calls kernels that reorder their sums, and iterates, which magnifies a difference.
PROGRAM = """
import sys
import numpy as np
from affybench.numerics.li_wong_likelihood import TWO_VARIANCES
from affybench.numerics.li_wong_fitting import fit_jointly

pm, mm = np.random.default_rng(0).uniform(50, 500, (2, 19, 16))
fit = fit_jointly(pm, mm, np.array([0, 16]), TWO_VARIANCES, 0.25, 20, 0.0)
sys.stdout.buffer.write(fit.theta.tobytes())
"""


def test_compiled_and_cached_kernels_give_identical_bits(tmp_path):
    environment = os.environ | {"AFFYBENCH_CACHE": str(tmp_path)}
    compiled, loaded = (
        subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=ROOT, env=environment)
        for _ in range(2)
    )
    assert any((tmp_path / "kernels").iterdir())
    assert len(compiled) == 19 * 8
    assert compiled == loaded


POWER_KERNELS = """
from affybench.runtime.jit import kernel

@kernel(fastmath=True)
def raise_with_fastmath(value):
    return value**3

@kernel
def raise_strictly(value):
    return value**3

raise_with_fastmath(2.0)
raise_strictly(2.0)
print(" fast " in raise_strictly.inspect_llvm(raise_strictly.signatures[0]))
"""


def test_kernel_does_not_inherit_fastmath_from_an_earlier_compilation(tmp_path):
    (tmp_path / "kernels.py").write_text(POWER_KERNELS)
    environment = os.environ | {"AFFYBENCH_CACHE": str(tmp_path / "cache")}
    command = [sys.executable, tmp_path / "kernels.py"]
    assert subprocess.check_output(command, cwd=ROOT, env=environment, text=True) == "False\n"
