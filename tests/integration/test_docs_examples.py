import math
import random
import re
from pathlib import Path

RECIPES = Path(__file__).parents[2] / "docs" / "recipes.md"


def test_the_python_recipe_runs_on_a_small_text(tmp_path, monkeypatch, capsys):
    rng = random.Random(0)
    who, does = ["mẹ", "anh ấy", "cô giáo", "chúng tôi"], ["đi chợ", "nấu cơm", "đọc sách", "uống trà ở nhà"]
    lines = [f"Hôm nay {rng.choice(who)} {rng.choice(does)}." for _ in range(300)]
    (tmp_path / "news.txt").write_text("\n".join(lines), encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    [code], names = re.findall(r"```python\n(.*?)```", RECIPES.read_text("utf-8"), re.DOTALL), {}
    exec(code, names)
    result = names["result"]
    assert result.val_loss < result.losses[0]
    assert result.perplexity == math.exp(result.val_loss) < 20
    assert "Hôm nay " in capsys.readouterr().out
