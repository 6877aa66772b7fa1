from tests.verify.mutants import counted


def test_random_mutants_are_noticed_and_right_edits_are_not_blamed():
    counts, misses = counted(range(20))
    assert not counts["wrong", "silent"] and not counts["right", "error"], misses
    assert counts["wrong", "error"] >= 25
    assert counts["right", "silent"] >= max(40, 4 * counts["right", "warning"])
