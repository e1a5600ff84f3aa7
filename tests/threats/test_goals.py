import pytest
import torch

from rfusat import Threat, UserError, evaluate
from rfusat.threats.goals import OtherGroup, Target
from tests.toys import linear_problem


def gaps_left(model, x, threat):
    """[frames, k, j]: the least that z_k - z_j can be made, exactly, for a linear model."""
    logits, weight = model(x).detach(), model[1].weight.detach()
    slopes = (weight[:, None] - weight).norm(dim=2)
    return logits[:, :, None] - logits[:, None] - threat.radius(x)[:, None, None] * slopes


def test_a_target_is_reached_where_the_closed_form_allows():
    model, x, y = linear_problem(3, count=300)
    model[1].bias.data[2] = -100  # leaves a single boundary
    y, threat = model(x).argmax(1), Threat(psr=-22, goal=Target(1))
    result = evaluate(model, x, y, threat)
    assert torch.equal(result.stands, (y == 1) | (gaps_left(model, x, threat)[:, 0, 1] > 0))
    assert 0.6 < result.robust < 0.9
    assert evaluate(model, x, y, Threat(psr=-22, goal=Target(2))).robust == 1


def test_a_change_within_a_group_is_no_success():
    model, x, _ = linear_problem(3, count=300)
    model[1].weight.data[1] = model[1].weight[0] * 1.001
    model[1].bias.data.zero_()
    y, threat = model(x).argmax(1), Threat(psr=-24, goal=OtherGroup((0, 0, 1)))
    left = gaps_left(model, x, threat)
    exact = torch.where(y == 2, left[:, 2, :2].amin(1), left[:, :2, 2].amax(1)) > 0
    by_group, by_class = (evaluate(model, x, y, t) for t in (threat, Threat(psr=-24)))
    assert torch.equal(by_group.stands, exact)
    assert by_group.robust > by_class.robust + 0.05


@pytest.mark.parametrize("goal", [Target(3), OtherGroup((0, 1))])
def test_a_goal_must_fit_the_classes(goal):
    with pytest.raises(UserError, match="3 classes"):
        evaluate(*linear_problem(3), Threat(goal=goal))
