from collections import namedtuple

from opshell.core.trees import labelled, leaves, map_leaves

Pair = namedtuple("Pair", "left right")


def test_containers_keep_their_types():
    changed = map_leaves(str, {"a": [1, Pair(2, (3, None))]}, int)
    assert changed == {"a": ["1", ("2", ("3", None))]} and type(changed["a"][1]) is Pair


def test_each_leaf_is_labelled_by_its_path():
    assert dict(labelled("x", [1, {"k": 2}])) == {"x[0]": 1, "x[1]['k']": 2}


def test_pytorchs_named_results_are_containers(torch):
    result = torch.ones(2).max(0)
    assert len(leaves(result, torch.Tensor)) == 2
    assert map_leaves(lambda tensor: tensor + 1, result).values.item() == 2


def test_a_size_is_a_leaf(torch):
    assert leaves(torch.Size([2, 3])) == [(2, 3)]
