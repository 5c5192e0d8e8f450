"""Set-up, on machines that we describe rather than own."""

import subprocess

import pytest
from drivers import ANCIENT_DRIVER, H100, NO_CARD, OLD_DRIVER, T4, V100

import install
from ladderkit.runtime import machine


@pytest.mark.parametrize(
    ("driver", "cupys", "extras"),
    [
        (None, [], []),
        (NO_CARD, [], []),
        (ANCIENT_DRIVER, [], []),
        (H100, [], ["cuda13"]),
        (T4, [], ["cuda13"]),
        (V100, [], ["cuda12"]),
        (OLD_DRIVER, [], ["cuda12"]),
        (T4, ["cupy-cuda12x"], ["cuda12"]),  # Colab
        (OLD_DRIVER, ["cupy-cuda13x"], ["cuda13"]),
        (H100, ["cupy"], []),  # conda's
        (H100, ["cupy-cuda12x", "cupy-cuda13x"], []),
    ],
)
def test_the_extra_suits_the_machine_and_never_adds_a_second_cupy(driver, cupys, extras):
    assert install.gpu_extras(machine.suitable_cuda(driver), cupys) == extras


def test_set_up_resumes_and_then_does_nothing(tmp_path, monkeypatch):
    for name in ("whole.dist-info/INSTALLER", "whole.dist-info/RECORD", "half.dist-info/RECORD"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    installs = []

    def pip(*arguments):
        installs.append(arguments[-1])
        if len(installs) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(install, "pip", pip)
    monkeypatch.setattr(install, "STAMP", tmp_path / "stamp.json")
    monkeypatch.setattr(install, "choose_extras", lambda dev: ["dev"] * dev)
    monkeypatch.setattr(install.sysconfig, "get_path", lambda _: tmp_path)
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: None)
    with pytest.raises(KeyboardInterrupt):
        install.fill_venv(dev=False)
    for dev in (False, False, True, False, True):
        install.fill_venv(dev)
    assert installs == [".", ".", ".[dev]"]
    assert [path.name for path in tmp_path.glob("*.dist-info")] == ["whole.dist-info"]


def test_a_python_without_cupy_is_told_before_pip_runs(monkeypatch):
    facts = vars(machine) | {"read_driver": lambda: H100, "installed_cupys": list}
    monkeypatch.setattr(install.runpy, "run_path", lambda _: facts)
    monkeypatch.delenv("LADDERKIT_BACKEND", raising=False)
    monkeypatch.setattr(install.sys, "version_info", (3, 14, 2))
    assert install.choose_extras(dev=False) == ["cuda13"]
    monkeypatch.setattr(install.sys, "version_info", (3, 15, 0))
    with pytest.raises(RuntimeError, match="no build for Python 3.15.*python3.14"):
        install.choose_extras(dev=False)
    monkeypatch.setenv("LADDERKIT_BACKEND", "sim")
    assert install.choose_extras(dev=True) == ["dev"]
