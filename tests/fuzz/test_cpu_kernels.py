"""Random contractions and factorisations alone, on the CPU with tiny tiles."""

from dataclasses import replace

import pytest

from tests.fuzz import eliminations, products
from tests.fuzz.campaign import Campaign
from tests.fuzz.generate import Builder
from tests.fuzz.trial import Trial


@pytest.mark.parametrize(
    ("nest", "strategy"), [(products.contraction, "contraction"), (eliminations.factorisation, "blocked")]
)
def test_random_nests_agree_and_reach_their_strategy(nest, strategy, monkeypatch):
    weighted, run = Builder.weighted, Trial.run

    def prefer_the_nest(builder, choices):
        found = (choice for choice in choices if getattr(choice, "func", None) is nest)
        return next(found, None) or weighted(builder, choices)

    monkeypatch.setattr(Builder, "weighted", prefer_the_nest)
    monkeypatch.setattr(Trial, "run", lambda trial: run(replace(trial, tiny_tiles=True)))
    campaign = Campaign(targets=("cpu",), shrink_seconds=20)
    # Many draws get another strategy, so it goes on until one has reached this one.
    for seed in range(20):
        failure = campaign.run(1, seed)
        assert failure is None, failure.script()
        if campaign.counts[f"strategy {strategy}"]:
            return
    pytest.fail(campaign.summary())
