"""run.py: the version check, the choice of torch build, and the virtual environment. pip never installs here."""

import ast
import importlib.util
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

PROJECT_ROOT = Path(__file__).parents[2]
PYPROJECT = tomllib.loads((PROJECT_ROOT / "pyproject.toml").read_text())
CPU_INDEX = "https://download.pytorch.org/whl/cpu"
CUDA_INDEX = "https://download.pytorch.org/whl/cu132"
CURRENT_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}.0"


@pytest.fixture
def script(tmp_path):
    """run.py, imported from a copy of the project's root files."""
    for name in ("run.py", "pyproject.toml"):
        (PROJECT_ROOT / name).copy_into(tmp_path)
    spec = importlib.util.spec_from_file_location("run", tmp_path / "run.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def pip_calls(script, monkeypatch):
    """The arguments of each `pip install`, on a Linux machine with no GPU and no pip configuration."""
    calls = []

    def record_call(*arguments):
        calls.append(arguments)
        return True

    real_call = subprocess.call
    monkeypatch.setattr(subprocess, "call", lambda command: real_call([*command, "--without-pip"]))
    monkeypatch.setattr(script, "run_pip_install", record_call)
    monkeypatch.setattr(script, "read_pip_config", lambda: "")
    monkeypatch.setattr(script, "select_torch_index", lambda platform, pip_config: CPU_INDEX)
    return calls


def mock_nvidia_smi(monkeypatch, output):
    def check_output(command, **options):
        assert command[0] == "nvidia-smi"
        if isinstance(output, Exception):
            raise output
        return output

    monkeypatch.setattr(subprocess, "check_output", check_output)


def test_required_python_version_is_consistent(script):
    version = ".".join(map(str, script.MIN_PYTHON_VERSION))
    assert (PROJECT_ROOT / ".python-version").read_text() == f"{version}\n"
    assert PYPROJECT["project"]["requires-python"] == f">={version}"
    assert f'"{version}"' in (PROJECT_ROOT / "notebooks" / "colab.ipynb").read_text().replace("\\", "")


def test_older_python_gets_version_message(script, monkeypatch):
    ast.parse((PROJECT_ROOT / "run.py").read_text(), feature_version=(3, 7))
    with monkeypatch.context() as patch, pytest.raises(SystemExit) as exit_info:
        patch.setattr(sys, "version_info", (3, 9, 6))
        script.main()
    assert "requires Python 3.15 or newer, and this is Python 3.9" in str(exit_info.value)
    assert not script.VENV_DIRECTORY.exists()


@pytest.mark.parametrize(
    ("platform", "nvidia_smi_output", "expected_index"),
    [
        ("linux", FileNotFoundError(), CPU_INDEX),
        ("linux", subprocess.CalledProcessError(9, "nvidia-smi"), CPU_INDEX),
        ("linux", subprocess.TimeoutExpired("nvidia-smi", 30), CPU_INDEX),
        ("linux", "580.82.07, 7.5\n", None),
        ("linux", "580.82.07, 6.1\n580.82.07, 12.0\n", None),
        ("linux", "570.133.20, 8.6\n", CPU_INDEX),
        ("linux", "580.82.07, 6.1\n", CPU_INDEX),
        ("win32", FileNotFoundError(), None),
        ("win32", "591.44, 8.9\n", CUDA_INDEX),
        ("win32", "560.94, 8.9\n", None),
        ("darwin", FileNotFoundError(), None),
    ],
)
def test_torch_index_matches_platform_and_gpu(script, monkeypatch, platform, nvidia_smi_output, expected_index):
    mock_nvidia_smi(monkeypatch, nvidia_smi_output)
    assert script.select_torch_index(platform, "global.timeout='60'\n") == expected_index


def test_unsupported_gpu_is_reported(script, monkeypatch, capsys):
    mock_nvidia_smi(monkeypatch, "570.133.20, 8.6\n")
    assert not script.has_supported_gpu()
    assert "requires driver 580 and compute capability 7.5; this GPU has 570 and 8.6" in capsys.readouterr().err


@pytest.mark.parametrize(
    "option", ["global.index-url", "install.extra-index-url", ":env:.find-links", ":env:.no-index"]
)
def test_configured_package_source_leaves_choice_to_pip(script, monkeypatch, option):
    mock_nvidia_smi(monkeypatch, FileNotFoundError())
    assert script.select_torch_index("linux", f"global.timeout='60'\n{option}='value'\n") is None


def test_torch_is_installed_first_and_only_once(script, pip_calls):
    script.prepare_venv("[dev]")
    script.prepare_venv("[dev]")
    [torch_call, project_call] = pip_calls
    assert torch_call[:-1] == ("--no-deps", "--index-url", CPU_INDEX)
    assert torch_call[-1].startswith("torch>=")
    assert project_call == ("--editable", ".[dev]")


def test_unreachable_torch_index_falls_back_to_pypi(script, pip_calls, monkeypatch, capsys):
    monkeypatch.setattr(script, "run_pip_install", lambda *arguments: "--index-url" not in arguments)
    script.prepare_venv("")
    assert f"Could not install torch from {CPU_INDEX}" in capsys.readouterr().err
    assert (script.VENV_DIRECTORY / "installed.toml").exists()


def test_failed_installation_is_not_marked_as_installed(script, pip_calls, monkeypatch):
    monkeypatch.setattr(script, "run_pip_install", lambda *arguments: False)
    with pytest.raises(SystemExit, match="installation failed"):
        script.prepare_venv("")
    assert not (script.VENV_DIRECTORY / "installed.toml").exists()


@pytest.mark.parametrize(
    ("config", "has_interpreter", "expect_rebuild"),
    [
        ("version = 3.11.2", True, True),
        ("version_info = 3.14.1", True, True),
        (f"version = {CURRENT_VERSION}", False, True),
        (f"version = {CURRENT_VERSION}", True, False),
    ],
)
def test_venv_of_another_python_is_rebuilt(script, pip_calls, config, has_interpreter, expect_rebuild):
    script.prepare_venv("")
    pip_calls.clear()
    old_package = script.VENV_DIRECTORY / "old_package.py"
    old_package.touch()
    (script.VENV_DIRECTORY / "pyvenv.cfg").write_text(config)
    if not has_interpreter:
        script.VENV_PYTHON.unlink()
    script.prepare_venv("")
    assert bool(pip_calls) == expect_rebuild
    assert old_package.exists() != expect_rebuild
    assert not script.is_venv_stale()


def test_directory_that_is_not_a_venv_is_not_cleared(script, pip_calls):
    script.VENV_DIRECTORY.mkdir()
    notes_path = script.VENV_DIRECTORY / "notes.txt"
    notes_path.write_text("unrelated")
    script.prepare_venv("")
    assert notes_path.read_text() == "unrelated"


def test_version_option_prints_project_version(cli):
    assert cli("--version").stdout == f"plainchat {PYPROJECT['project']['version']}\n"
