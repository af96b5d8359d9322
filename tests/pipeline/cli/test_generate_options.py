import pytest


@pytest.mark.parametrize("option", [("--scenes", "scenes.txt"), ("--now",), ("--timeout", 900), ("--budget", 1)])
def test_starter_rejects_api_options(cli, workspace, option):
    assert f"cannot be combined with {option[0]}" in cli("generate", "--starter", *option, ok=False).stderr
    assert not workspace.root.exists()


def test_options_without_effect_are_reported(cli, tmp_path):
    endpoint = ["--base-url", "http://127.0.0.1:9", "--model", "local", "--price", "0,0,0", "--requests", 1]
    options = ["--now", "--no-balance-check", "--budget", 1, "--backup", tmp_path / "backup"]
    stderr = cli("generate", "--dry-run", *endpoint, *options).stderr
    for flag in ("--now", "--no-balance-check", "--budget", "--backup"):
        assert f"{flag} has no effect" in stderr
    assert "no effect" not in cli("generate", "--dry-run", *endpoint).stderr
