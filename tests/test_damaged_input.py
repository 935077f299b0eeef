import pytest
import readers


@pytest.mark.parametrize("name", readers.NAMES)
def test_only_a_graphc_error_comes_out(name, tmp_path):
    examples = readers.examples(name, tmp_path)
    assert all(readers.accepts(name, example, tmp_path) for example in examples)
    taken = [readers.accepts(name, readers.damaged(examples[i % len(examples)], i), tmp_path) for i in range(200)]
    assert 0 < sum(taken) < len(taken)
