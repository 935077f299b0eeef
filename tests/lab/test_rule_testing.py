import pytest

from graphc import ops, testing
from graphc.ir import Node
from graphc.rewrite import EXACT, ROUNDING, find_pass, rule, scalar_of

TWICE = "graph f(%x: float32[3]) { %a = neg(%x) %b = neg(%a) return %b }"
ONCE = "graph f(%x: float32[3]) { %a = neg(%x) return %a }"
NEVER = "graph f(%x: float32[3]) { return %x }"


def test_before_and_after_from_text_or_files(tmp_path):
    (tmp_path / "before.gir").write_text(TWICE)
    testing.assert_rewrites(tmp_path / "before.gir", NEVER, passes="algebra")
    with pytest.raises(AssertionError, match="return %x"):
        testing.assert_rewrites(TWICE, ONCE, passes="algebra")


def test_the_expected_text_does_not_excuse_wrong_values():
    @rule(ops.neg, numerics=EXACT)
    def drop(node):
        return node.operands[0]

    with pytest.raises(AssertionError, match="elements are wrong"):
        testing.assert_rewrites(ONCE, NEVER, passes=[drop])


@pytest.mark.parametrize("name", ["absorb_negation", "square", "merge_transposes", "contract"])
def test_right_rules_survive_the_fuzzer(name):
    assert testing.fuzz_rule(find_pass(name).rules[0], firings=8) == 8


def test_the_fuzzer_reaches_a_pattern_with_its_own_constant():
    @rule(ops.log, numerics=ROUNDING)
    def log_of_power(node):
        """Wrong where x is negative."""
        match node.operands:
            case (Node(ops.pow, (x, exponent)),) if scalar_of(exponent) == 6:
                return ops.broadcast_to(ops.log(x) * 6, node.shape)

    with pytest.raises(AssertionError, match=r"(?s)the rule log_of_power is wrong.*= pow\("):
        testing.fuzz_rule(log_of_power)


def test_a_rule_that_never_fires_does_not_pass():
    with pytest.raises(AssertionError, match="fired on none"):
        testing.fuzz_rule(rule(ops.add, numerics=EXACT)(lambda node: None), attempts=20)
