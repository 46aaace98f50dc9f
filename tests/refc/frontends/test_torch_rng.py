"""Random numbers: their distributions, and which of them repeat."""

import math

import pytest

from tests.with_torch import pytorch

torch = pytorch()
F, COUNT = torch.nn.functional, 20000
WEIGHTS = torch.tensor([1.0, 0, 2, 7])

DRAWS = {
    "rand": torch.rand_like,
    "uniform": lambda x: x.clone().uniform_(-3, 5),
    "randn": lambda x: torch.randn(x.shape),
    "normal": lambda x: torch.normal(x, 3.0),
    "randint": lambda x: torch.randint(-3, 3, x.shape),
    "random": lambda x: x.clone().random_(5),
    "bernoulli": lambda x: torch.bernoulli(x * 0.3),
    "dropout": lambda x: F.dropout(x, 0.2),
    "exponential": lambda x: x.clone().exponential_(2),
    "geometric": lambda x: x.clone().geometric_(0.3),
    "log normal": lambda x: x.clone().log_normal_(1, 2),
    "cauchy": lambda x: x.clone().cauchy_(1, 2),
    "with replacement": lambda x: torch.multinomial(WEIGHTS, len(x), True),
    "second without replacement": lambda x: torch.multinomial(x[:, None] * WEIGHTS, 2)[:, 1],
    "steps of a permutation": lambda x: torch.randperm(len(x)).diff(),
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_distribution_is_eagers(compile, name):
    """By Kolmogorov and Smirnov's distance, which chance alone keeps below this bound."""
    x = torch.ones(COUNT)
    ours, theirs = (f(x).sort()[0] for f in (compile(DRAWS[name], target="reference"), DRAWS[name]))
    points = torch.cat([ours, theirs])
    ranks = [torch.searchsorted(sample, points, right=True) for sample in (ours, theirs)]
    assert (ranks[0] - ranks[1]).abs().max() < 3.3 * math.sqrt(COUNT)


def test_a_narrow_fraction_stays_below_one(compile):
    assert compile(torch.rand_like, target="reference")(torch.ones(COUNT).bfloat16()).max() < 1


def test_draws_follow_the_seed_and_are_independent(compile):
    def masks(x):
        first, second = F.dropout(x), F.dropout(x)
        torch._dynamo.graph_break()
        return torch.stack([first, second, F.dropout(x)])

    fast, x = compile(masks), torch.ones(4000)
    torch.manual_seed(1)
    drawn = torch.cat([fast(x), fast(x)])
    assert (drawn.corrcoef() - torch.eye(6)).abs().max() < 0.08
    torch.manual_seed(1)
    assert torch.equal(fast(x), drawn[:3])


@pytest.mark.parametrize("is_compiled_whole", [False, True])
def test_a_checkpoint_draws_the_same_again(compile, is_compiled_whole):
    def layer(x):
        return F.dropout(F.dropout(x).exp().log())

    def checkpointed(layer):
        return lambda x: torch.utils.checkpoint.checkpoint(layer, x, use_reentrant=False)

    if is_compiled_whole:
        fast = compile(checkpointed(layer), target="reference")
    else:
        fast = checkpointed(compile(layer, target="reference"))
    x = torch.ones(1000, requires_grad=True)
    (y := fast(x)).sum().backward()
    assert 200 < y.count_nonzero() < 300
    torch.testing.assert_close(x.grad, y.detach())
