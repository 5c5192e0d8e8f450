"""Install the course in .venv, with the GPU libraries that this machine can use.

Running it again costs nothing if all is done, and resumes if it was interrupted.
It needs only the standard library.
"""

import argparse
import hashlib
import json
import os
import runpy
import shutil
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
VENV_PYTHON = VENV / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
STAMP = VENV / "ladderkit-installed.json"
CUDA_13_COMPILER = [f"nvidia-cuda-{part}" for part in ("nvrtc", "runtime", "cccl")]


def gpu_extras(cuda: "int | None", cupys: "list[str]") -> "list[str]":
    """The extra for a machine that suits this CUDA. A CuPy that is already there decides."""
    if cuda is None:
        return []
    if not cupys:
        return [f"cuda{cuda}"]
    return [extra for extra in ("cuda12", "cuda13") if cupys == [f"cupy-{extra}x"]]


def choose_extras(dev: bool) -> "list[str]":
    """The extras for this machine and the running Python."""
    machine = runpy.run_path(str(ROOT / "src/ladderkit/runtime/machine.py"))
    cuda = machine["suitable_cuda"](machine["read_driver"]())
    extras = gpu_extras(cuda, machine["installed_cupys"]())
    if extras and (reason := machine["lacks_cupy"](sys.version_info[:2])):
        if os.environ.get("LADDERKIT_BACKEND", "").strip().lower() != "sim":
            raise RuntimeError(reason)
        extras = []
    return extras + ["dev"] * dev


def pip(*arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "pip", *arguments], cwd=ROOT, check=True)


def requirement(extras: "list[str]") -> str:
    return f".[{','.join(extras)}]" if extras else "."


def books_toolkit(extras: "list[str]") -> "list[str]":
    """The CUDA that the book was recorded with, unless something else has already chosen one."""
    is_chosen = any(metadata.distributions(name="cuda-toolkit"))
    if is_chosen or "cuda12" in extras or sys.platform == "darwin":
        return []
    return ["cuda-toolkit[cublas]==13.0.*" if "cuda13" in extras else "cuda-toolkit==13.0.*"]


def forget_half_installed(site_packages: Path) -> None:
    """pip takes a package that it was killed in the middle of for a whole one."""
    for folder in site_packages.glob("*.dist-info"):
        if not ((folder / "INSTALLER").exists() and (folder / "RECORD").exists()):
            shutil.rmtree(folder)


def fill_venv(dev: bool) -> None:
    """Bring the running .venv up to date. The stamp is written last, so a broken run repeats."""
    project = hashlib.sha256(bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    try:
        done = json.loads(STAMP.read_text())[project]
    except (OSError, ValueError, KeyError):
        done = None
        forget_half_installed(Path(sysconfig.get_path("purelib")))
    extras = choose_extras(dev)
    if done is not None and set(extras) <= set(done):
        return

    print(f"Installing {requirement(extras)} in .venv. This takes a few minutes.", flush=True)
    STAMP.unlink(missing_ok=True)
    subprocess.run([sys.executable, "-m", "ensurepip"], check=True, stdout=subprocess.DEVNULL)
    if "cuda12" in extras:  # An earlier install's CUDA 13 headers would be found first.
        pip("uninstall", "-qq", "--yes", *CUDA_13_COMPILER)
    pip("install", "--no-compile", *books_toolkit(extras), "--editable", requirement(extras))
    STAMP.write_text(json.dumps({project: sorted({*extras, *(done or [])})}))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dev", action="store_true", help="add the tools for tests and the book")
    parser.add_argument(
        "--no-venv", action="store_true", help="install in this Python, as on Colab"
    )
    options = parser.parse_args()
    if sys.version_info < (3, 10) and not VENV_PYTHON.exists():  # noqa: UP036
        sys.exit(f"The course needs Python 3.10 or newer; this is {sys.version.split()[0]}.")

    try:
        if options.no_venv:
            extras = choose_extras(options.dev)
            pip("install", "--quiet", *books_toolkit(extras), requirement(extras))
        elif Path(sys.prefix).resolve() == VENV.resolve():
            fill_venv(options.dev)
        else:
            if not (VENV_PYTHON.exists() and (VENV / "pyvenv.cfg").exists()):
                subprocess.run([sys.executable, "-m", "venv", VENV], check=True)
            return subprocess.run([VENV_PYTHON, __file__, *sys.argv[1:]]).returncode
    except subprocess.CalledProcessError:
        sys.exit("Set-up stopped at the error above. Mend it and run the same command again.")
    except RuntimeError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Set-up was interrupted. Run the same command again to resume.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
