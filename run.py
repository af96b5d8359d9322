"""Installs the project in .venv if necessary, then runs a command there. Requires only Python 3.15 or newer.

python3 run.py demo      any `pipeline` command
python3 run.py test      the tests

This file uses only Python 3.7 syntax, so that an older interpreter prints the required version.
"""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

MIN_PYTHON_VERSION = (3, 15)
PROJECT_ROOT = Path(__file__).resolve().parent
VENV_DIRECTORY = PROJECT_ROOT / ".venv"
VENV_PYTHON = VENV_DIRECTORY / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

# torch on PyPI is the CUDA build on Linux (5.3 GB installed), and the CPU build on Windows.
TORCH_CPU_INDEX = "https://download.pytorch.org/whl/cpu"
TORCH_CUDA_INDEX = "https://download.pytorch.org/whl/cu132"
MIN_DRIVER_VERSION = 580
MIN_COMPUTE_CAPABILITY = 7.5
NVIDIA_SMI_TIMEOUT_SECONDS = 30

PYTEST_OPTIONS = ["-n", "2", "--dist", "loadfile"]  # by file, so that each module-scoped fixture is built once


def has_custom_package_source(pip_config: str) -> bool:
    """Return whether the output of `pip config list` sets where pip finds packages."""
    source_option = r"^(global|install|:env:)\.(index-url|extra-index-url|find-links|no-index)="
    return re.search(source_option, pip_config, re.MULTILINE) is not None


def query_nvidia_gpus() -> list[tuple[int, float]]:
    """Return the major driver version and the compute capability of each NVIDIA GPU."""
    command = ["nvidia-smi", "--query-gpu=driver_version,compute_cap", "--format=csv,noheader"]
    try:
        output = subprocess.check_output(command, text=True, timeout=NVIDIA_SMI_TIMEOUT_SECONDS)
    except (OSError, subprocess.SubprocessError):
        return []
    rows = re.findall(r"^(\d+)[\d.]*, *(\d+\.\d+)", output, re.MULTILINE)
    return [(int(driver_version), float(capability)) for driver_version, capability in rows]


def has_supported_gpu() -> bool:
    """Return whether torch's CUDA build can use one of this machine's GPUs."""
    gpus = query_nvidia_gpus()
    for driver_version, capability in gpus:
        if driver_version >= MIN_DRIVER_VERSION and capability >= MIN_COMPUTE_CAPABILITY:
            return True
    if gpus:
        driver_version, capability = gpus[0]
        print(
            f"Installing torch for the CPU. CUDA requires driver {MIN_DRIVER_VERSION} and compute capability "
            f"{MIN_COMPUTE_CAPABILITY}; this GPU has {driver_version} and {capability}.\n"
            f"After an upgrade, delete {VENV_DIRECTORY} to install again.",
            file=sys.stderr,
        )
    return False


def select_torch_index(platform: str, pip_config: str) -> str | None:
    """Return the index to install torch from, or None to leave the choice to pip."""
    if has_custom_package_source(pip_config):
        return None
    if platform == "linux" and not has_supported_gpu():
        return TORCH_CPU_INDEX
    if platform == "win32" and has_supported_gpu():
        return TORCH_CUDA_INDEX
    return None


def read_torch_requirement() -> str:
    import tomllib  # not at module level: the older interpreters that must reach the version check lack it

    pyproject = tomllib.loads((PROJECT_ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    dependencies: list[str] = pyproject["project"]["dependencies"]
    return next(dependency for dependency in dependencies if re.match(r"torch\b", dependency))


def read_pip_config() -> str:
    return subprocess.check_output([VENV_PYTHON, "-m", "pip", "config", "list"], text=True)


def run_pip_install(*arguments: str) -> bool:
    """Run `pip install` in the virtual environment, and return whether it succeeded."""
    command = [str(VENV_PYTHON), "-m", "pip", "install", "--disable-pip-version-check", *arguments]
    return subprocess.call(command, cwd=PROJECT_ROOT, stdout=sys.stderr) == 0


def install_project(extras: str) -> None:
    index_url = select_torch_index(sys.platform, read_pip_config())
    # --no-deps: torch's dependencies come from PyPI with the project's, in the next step.
    if index_url and not run_pip_install("--no-deps", "--index-url", index_url, read_torch_requirement()):
        print(
            f"Could not install torch from {index_url}. Using PyPI's build: 5.3 GB on Linux, CPU-only on Windows.",
            file=sys.stderr,
        )
    if not run_pip_install("--editable", f".{extras}"):
        sys.exit("The installation failed; pip gives the cause above.")


def is_venv_stale() -> bool:
    """Return whether the virtual environment was created by another Python version, or has lost its interpreter."""
    config_path = VENV_DIRECTORY / "pyvenv.cfg"
    if not config_path.is_file():
        return False  # a directory that is not a virtual environment is never cleared
    config = config_path.read_text(encoding="utf-8")
    match = re.search(r"^version(?:_info)? *= *(\d+)\.(\d+)", config, re.MULTILINE)
    venv_version = (int(match[1]), int(match[2])) if match else None
    return venv_version != sys.version_info[:2] or not VENV_PYTHON.exists()


def create_venv(clear: bool) -> None:
    options = ["--clear"] if clear else []
    if subprocess.call([sys.executable, "-m", "venv", *options, VENV_DIRECTORY]):
        sys.exit("Python could not create a virtual environment. On Debian and Ubuntu, install python3-venv.")


def prepare_venv(extras: str) -> None:
    """Install the project with `extras`, unless it is installed from the current pyproject.toml."""
    marker_path = VENV_DIRECTORY / f"installed{extras}.toml"
    pyproject = (PROJECT_ROOT / "pyproject.toml").read_bytes()
    is_stale = is_venv_stale()
    if is_stale:
        print(f"Rebuilding {VENV_DIRECTORY}, which was created by another Python.", file=sys.stderr)
    elif marker_path.exists() and marker_path.read_bytes() == pyproject:
        return
    print(f"Installing in {VENV_DIRECTORY}. This takes a few minutes, once.", file=sys.stderr)
    create_venv(clear=is_stale)
    install_project(extras)
    marker_path.write_bytes(pyproject)


def check_python_version() -> None:
    if sys.version_info < MIN_PYTHON_VERSION:
        required = ".".join(map(str, MIN_PYTHON_VERSION))
        actual = ".".join(map(str, sys.version_info[:2]))
        sys.exit(
            f"plainchat requires Python {required} or newer, and this is Python {actual}.\n"
            f"Install it, then run `python{required} run.py` (Windows: `py -{required} run.py`)."
        )


def start_command(arguments: list[str]) -> subprocess.Popen[bytes]:
    if arguments[:1] != ["test"]:
        prepare_venv("")
        return subprocess.Popen([VENV_PYTHON, "-m", "pipeline", *arguments])
    prepare_venv("[dev]")
    command = [str(VENV_PYTHON), "-m", "pytest", *PYTEST_OPTIONS, *arguments[1:]]
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}  # one torch thread for each pytest worker
    return subprocess.Popen(command, cwd=PROJECT_ROOT, env=environment)


def main() -> int:
    check_python_version()
    process = start_command(sys.argv[1:])
    while True:
        with contextlib.suppress(KeyboardInterrupt):  # the child process also receives SIGINT, and saves its state
            return process.wait()


if __name__ == "__main__":
    sys.exit(main())
