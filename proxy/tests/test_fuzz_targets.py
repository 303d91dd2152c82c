"""A short, seeded run of each target of `make fuzz`, which needs no atheris."""

import random
from importlib import import_module

import pytest

from bench.fuzz import TARGETS, WORDS


@pytest.mark.parametrize("name", TARGETS)
def test_seeds_and_their_mutations(name):
    target, chance = import_module(f"bench.fuzz.{name}"), random.Random(0)
    for seed in target.SEEDS:
        target.check(seed)
    for _ in range(1000):
        data = bytearray(chance.choice(target.SEEDS))
        for _ in range(chance.randint(1, 3)):
            at = chance.randint(data.find(b"=") + 1, len(data))
            data[at : at + chance.choice([0, 1, 4])] = chance.choice(WORDS)
        target.check(bytes(data))
