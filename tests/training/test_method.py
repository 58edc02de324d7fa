"""AnyDA's parts against worked values."""

import copy
import math
import random

import pytest
import timm
import torch
from tiny import tiny_resnet

from gearshift.training.anyda import losses
from gearshift.training.anyda.channel_order import sort_channels
from gearshift.training.anyda.elastic import ElasticResNet, Grid, check_elastic
from gearshift.training.anyda.pseudo_labels import Opinion, propagate
from gearshift.training.anyda.recipe import PRESETS, Recipe
from gearshift.training.anyda.step import AnyDA, Batch, sandwich
from gearshift.training.cluster import Cluster

LN2, LN3 = math.log(2), math.log(3)


def test_information():
    assert losses.information(torch.tensor([[50.0, 0], [0, 50]])) == pytest.approx(-LN2, abs=1e-5)
    assert losses.information(torch.tensor([[LN3, 0], [LN3, 0]])) == pytest.approx(0, abs=1e-6)
    assert losses.information(torch.tensor([[LN3, 0], [0, LN3]])) == pytest.approx(0.5623 - LN2, abs=1e-4)


def test_distillation_has_two_temperatures_and_spares_the_teacher():
    student = torch.tensor([[0.1 * LN3, 0]], requires_grad=True)  # 3/4 and 1/4
    teacher = torch.tensor([[0.04 * math.log(4), 0]], requires_grad=True)  # 4/5 and 1/5
    loss = losses.distillation(student, teacher, 0.1, 0.04)
    loss.backward()
    assert loss.item() == pytest.approx(-0.8 * math.log(0.75) - 0.2 * math.log(0.25))
    assert teacher.grad is None


def test_pseudo_labels_are_thresholded_and_averaged_over_the_batch():
    logits = torch.tensor([[0.95, 0.05], [0.4, 0.6]]).log()
    labels = losses.confident_labels(logits, 0.9)
    assert labels.tolist() == [0, -1]
    assert losses.pseudo_label(logits, labels, 0.1) == pytest.approx(
        (-0.95 * math.log(0.95) - 0.05 * math.log(0.05)) / 2
    )


def test_the_sandwich_has_both_ends_and_two_between():
    subnets = Recipe().grid.subnets()
    draws = [sandwich(subnets, random.Random(seed)) for seed in range(100)]
    assert len(subnets) == 16
    assert {(first, last) for first, _, _, last in draws} == {((1, 1, 224), (0.75, 0.5, 128))}
    assert {subnet for draw in draws for subnet in draw[1:3]} == set(subnets[1:-1])


@pytest.mark.parametrize("average_all", [False, True])
def test_which_teacher_each_subnet_learns_from(monkeypatch, average_all):
    recipe = Recipe(grid=Grid((1, 0.5), (1, 0.5), (48, 32)), average_all=average_all)
    anyda = AnyDA(
        ElasticResNet(tiny_resnet(num_classes=3), recipe.grid), recipe, Cluster(torch.device("cpu"))
    )
    for number, shell in enumerate(anyda.teacher.shells):  # each teacher signs its logits
        shell.register_forward_hook(lambda _, __, logits, number=number: torch.full_like(logits, number**2))
    lessons = []
    monkeypatch.setattr(
        losses, "distillation", lambda _, teacher, *__: lessons.append(teacher[0, 0].item()) or 0
    )
    before = copy.deepcopy(anyda.teacher[recipe.grid.subnets()[0]].fc.shared.weight)

    anyda.step(
        9,
        Batch(
            torch.randn(4, 3, 32, 32),
            torch.tensor([0, 1, 2, 0]),
            torch.randn(4, 3, 32, 32),
            torch.full((4,), -1),
        ),
        random.Random(1),
    )

    between = range(1, 7) if average_all else sandwich(list(range(8)), random.Random(1))[1:3]
    # None for the largest; the largest for each intermediate; the intermediates' mean for the smallest.
    assert lessons == pytest.approx([0, 0, sum(number**2 for number in between) / len(between)])
    student, teacher = (network.shells[0].fc.shared.weight for network in (anyda.student, anyda.teacher))
    assert not torch.equal(student, before)
    assert torch.allclose(teacher, 0.96 * before + 0.04 * student, atol=1e-7)


@pytest.mark.parametrize(("name", "layers"), [("resnet18", (2, 1, 1, 1)), ("resnet50d", (2, 1, 1, 1))])
def test_sorting_and_wrapping_keep_the_pretrained_function(name, layers):
    resnet = timm.create_model(name, num_classes=4, layers=layers, channels=(16, 16, 32, 32)).eval()
    for norm in resnet.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            for tensor in (norm.weight.data, norm.bias.data, norm.running_mean, norm.running_var):
                tensor.uniform_(0.5, 1.5)
    resnet.layer1[0].bn1.weight.data[0] = 0
    images = torch.randn(2, 3, 32, 32)
    expected = resnet(images)
    check_elastic(resnet, name)
    sort_channels(resnet)
    assert resnet.layer1[0].bn1.weight[-1] == 0  # the dead channel is the first to be cut
    network = ElasticResNet(resnet, Grid((1, 0.5), (1, 0.5), (32,))).eval()
    assert torch.allclose(network[network.subnets[0]](images), expected, atol=1e-3)
    for subnet in network.subnets:
        assert torch.allclose(network.standalone(subnet)(images), network[subnet](images), atol=1e-4)


def test_the_papers_rate_is_flat_for_half_of_adaptation_and_ends_at_half():
    paper, ours = PRESETS["paper"], PRESETS["default"]
    rates = [paper.rate_factor(step) for step in (300, 450, 525, 600)]
    assert rates == pytest.approx([1, 1, (1 + 0.5**0.5) / 2, 0.5])
    assert [ours.rate_factor(step) for step in (300, 600)] == pytest.approx([0.5, 0])


def test_catching_up_trains_two_subnets_that_were_cut():
    recipe = Recipe(grid=Grid((1, 0.5), (1, 0.5), (48, 32)))
    anyda = AnyDA(
        ElasticResNet(tiny_resnet(num_classes=3), recipe.grid), recipe, Cluster(torch.device("cpu"))
    )
    shells, images, labels = anyda.student.shells, torch.randn(4, 3, 32, 32), torch.tensor([0, 1, 2, 0])
    before = [shell.layer4[0].bn1.weight.clone() for shell in shells]
    for seed in range(8):
        anyda.catch_up(9, Batch(images, labels, images, labels), random.Random(seed))
    changed = [not shell.layer4[0].bn1.weight.equal(old) for shell, old in zip(shells, before, strict=True)]
    assert changed == [False] * 2 + [True] * 6


def test_the_papers_grid_on_resnet50():
    with torch.device("meta"):
        network = ElasticResNet(timm.create_model("resnet50"), PRESETS["paper"].grid, share_norms=False)
    smallest = network.standalone(network.subnets[-1])
    stages = [smallest.layer1, smallest.layer2, smallest.layer3, smallest.layer4]
    assert [len(stage) for stage in stages] == [1, 2, 3, 1]
    assert [len(stage[0].conv1.weight) for stage in stages] == [64, 112, 224, 464]
    assert len({id(shell.bn1.weight) for shell in network.shells}) == 16
    assert len({id(shell.conv1.shared.weight) for shell in network.shells}) == 1


@pytest.mark.parametrize(("counts", "even"), [((30, 30, 30), True), ((70, 15, 15), False)])
def test_neighbours_mend_pseudo_labels_and_a_lopsided_target_is_noticed(counts, even):
    torch.manual_seed(0)
    truth = torch.arange(3).repeat_interleave(torch.tensor(counts))
    features = 6 * torch.eye(3, 16)[truth] + torch.randn(len(truth), 16)
    probs = (1.8 * torch.eye(3)[truth] + torch.randn(len(truth), 3)).softmax(1)
    pseudo = propagate(Opinion(probs, features))
    assert (probs.argmax(1) == truth).float().mean() < 0.9 < (pseudo.labels == truth).float().mean()
    assert pseudo.even == even
    assert pseudo.weights[truth == 0].sum() < 36
