"""Install the course as a reader would, in a new environment outside the checkout, and use it."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import threading
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SHIPPED = {"kernels": "kernels", "book": "book", "src/ladderkit/recordings": "recordings"}
LAB_SECONDS = 120


def run(*command: object, cwd: Path) -> str:
    """The command's output. Its failure is ours."""
    words = [str(word) for word in command]
    print("$", *words, flush=True)
    done = subprocess.run(words, cwd=cwd, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}\nThat failed with status {done.returncode}.")
    return done.stdout.strip()


def check_files(package: Path) -> None:
    for folder, shipped_as in SHIPPED.items():
        for path in (ROOT / folder).rglob("*"):
            wanted = path.suffix in {".cu", ".cuh", ".ipynb", ".md", ".json"}
            shipped = package / shipped_as / path.relative_to(ROOT / folder)
            if wanted and ".ipynb_checkpoints" not in path.parts and not shipped.is_file():
                sys.exit(f"The package lacks {path.relative_to(ROOT)}.")


def check_lab(ladderkit: Path, folder: Path) -> None:
    """`ladderkit lab` copies the chapters and serves the first."""
    print("$", ladderkit, "lab", flush=True)
    env = os.environ | {"BROWSER": "true"}  # A browser that opens nothing.
    pipe = subprocess.PIPE
    with subprocess.Popen([ladderkit, "lab"], cwd=folder, env=env, stdout=pipe, text=True) as lab:
        watchdog = threading.Timer(LAB_SECONDS, lab.kill)
        watchdog.start()
        try:
            url = next((line.strip() for line in lab.stdout or () if "?token=" in line), "")
            if not re.match(r"http://127\.0\.0\.1:", url):
                sys.exit("`ladderkit lab` printed no address on localhost.")
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            direct.open(url.replace("/lab/tree/", "/api/contents/")).close()
        finally:
            watchdog.cancel()
            lab.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", help="such as git+file:///path; by default, a wheel")
    source = parser.parse_args().source
    os.environ.pop("PYTHONPATH", None)
    os.environ["LADDERKIT_BACKEND"] = "sim"

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if source is None:
            run(sys.executable, "-m", "build", "--outdir", folder, ROOT, cwd=folder)
            (source,) = folder.glob("*.whl")
        run(sys.executable, "-m", "venv", "env", cwd=folder)
        python, ladderkit = folder / "env/bin/python", folder / "env/bin/ladderkit"
        run(python, "-m", "pip", "install", "--quiet", "--no-compile", source, cwd=folder)

        package = Path(run(python, "-c", "import ladderkit as l; print(*l.__path__)", cwd=folder))
        check_files(package)
        run(python, "-c", "import ptxsim", cwd=folder)
        run(ladderkit, "doctor", cwd=folder)
        tiled = package / "kernels/02_tiled.cu"
        run(ladderkit, "check", tiled, "--block", "32,32", "--tile", "32,32", cwd=folder)
        print(run(ladderkit, "bench", cwd=folder))
        check_lab(ladderkit, folder)
    print("The installed package works.")


if __name__ == "__main__":
    main()
