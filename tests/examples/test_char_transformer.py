import runpy
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose
from tracing_checks import normal, trace_count

import graphc
import graphc.functional as F

SCRIPT = str(Path(__file__).parents[2] / "examples" / "char_transformer.py")


def test_it_learns_a_text_and_recites_it(tmp_path, monkeypatch, capsys):
    (text := tmp_path / "text.txt").write_text("abcdefg" * 9)
    options = "--steps 30 --context 10 --width 32 --depth 1 --samples 2 --temperature 0.05 --backend interpreter"
    monkeypatch.setattr("sys.argv", [SCRIPT, "--text", str(text), "--prompt", "cd", *options.split()])
    runpy.run_path(SCRIPT, run_name="__main__")
    assert capsys.readouterr().out.splitlines()[-2:] == ["cdefgabcde"] * 2


def test_the_cached_sampler_follows_the_whole_model_and_compiles_twice_with_llvm():
    example = runpy.run_path(SCRIPT)
    model = example["Transformer"](characters=30, context=12, width=8, depth=1)
    next_code = example["make_sampler"](model, temperature=1e-6)
    for prompt in [3, 1, 4], [7]:
        codes = example["sample"](next_code, prompt, 12)
        likeliest = model(np.array([codes])).argmax(-1).tolist()[0]
        assert codes == prompt + likeliest[len(prompt) - 1 : -1]
    assert trace_count(next_code) == 2


def test_a_cache_that_grows_is_traced_twice():
    @graphc.trace(backend="interpreter")
    def step(x, cache):
        cache = F.concat([cache, x], 1)
        return F.scaled_dot_product_attention(x, cache, cache), cache

    xs, cache = graphc.tensor(normal(2, 6, 4)), F.zeros((2, 0, 4), "float64")
    expected = F.scaled_dot_product_attention(xs, xs, xs, is_causal=True).numpy()
    for position in range(6):
        y, cache = step(xs[:, position : position + 1], cache)
        assert_allclose(y.numpy()[:, 0], expected[:, position])
    assert trace_count(step) == 2
