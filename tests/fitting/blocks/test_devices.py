"""The same fit on several devices and in several processes."""

import os
import socket
import subprocess
import sys

import numpy as np
import pytest

PROGRAM = """
import sys, warnings, jax, numpy as np
if len(sys.argv) > 2:
    address, rank = sys.argv[2:]
    jax.distributed.initialize(address, 2, int(rank), coordinator_bind_address=address)
import nrmjax
warnings.simplefilter("ignore", nrmjax.NrmjaxWarning)
fit = nrmjax.fit(nrmjax.simulate(14, 600, seed=1, kind="choice", missing=0.05).responses)
assert jax.config.jax_enable_compilation_cache
np.savez(sys.argv[1], devices=jax.device_count(), covariance=fit.theta_covariance,
         theta=fit.theta, slopes=fit.model.slopes)
"""


@pytest.mark.slow
def test_three_devices_give_the_plain_fit(choice_fit, tmp_path):
    check_sharded(choice_fit[1], tmp_path, processes=1, devices=3)


@pytest.mark.slow
def test_two_processes_give_the_plain_fit_twice_with_one_cache_folder(choice_fit, tmp_path):
    for _ in range(2):
        check_sharded(choice_fit[1], tmp_path, processes=2, devices=1)


def check_sharded(fit, tmp_path, processes, devices):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    env = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    env |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    env["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path / "cache")
    running = [
        subprocess.Popen(
            [
                sys.executable,
                "-c",
                PROGRAM,
                tmp_path / str(n),
                *[address, str(n)] * (processes > 1),
            ],
            env=env,
        )
        for n in range(processes)
    ]
    try:
        assert [process.wait(300) for process in running] == [0] * processes
    finally:
        for process in running:
            process.kill()
    for n in range(processes):
        found = np.load(tmp_path / f"{n}.npz")
        assert found["devices"] == processes * devices
        np.testing.assert_allclose(found["theta"], fit.theta, atol=2e-3)
        np.testing.assert_allclose(found["slopes"], fit.model.slopes, atol=5e-3)
        np.testing.assert_allclose(found["covariance"], fit.theta_covariance, atol=1e-4)
