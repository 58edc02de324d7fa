"""SED's and BiRDM's losses and scores, against values worked by hand."""

import math

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch import nn

from gearshift.calibration import neighbours, ood
from gearshift.export.graphs.ood_scorers import knn_graph, pds_graph
from gearshift.export.ood.candidates import Candidate, Features, scores_of
from gearshift.training import sed
from gearshift.training.birdm import fit, network


def logits(*rows):
    return torch.tensor(rows).clamp(min=1e-20).log()


def test_the_a2d_term():
    reference, other = logits([0.5, 0.5], [1, 0], [0.2, 0.8]), logits([0.5, 0.5], [0, 1], [0.6, 0.4])
    assert sed.a2d(reference, other).tolist() == pytest.approx([math.log(2), 0, -math.log(0.56)], abs=1e-6)


def test_adaptive_weights_average_to_one_over_the_loss_and_carry_no_gradient():
    scores, labels = logits([0.5, 0.5], [0.25, 0.75]).requires_grad_(), torch.tensor([0, 0])
    weights = sed.adaptive_weights(scores, labels, cap=100)
    assert weights.mean().item() == pytest.approx(1 / (1.5 * math.log(2)))
    assert weights[1].item() == pytest.approx(2 * weights[0].item()) and not weights.requires_grad
    assert sed.adaptive_weights(scores, labels, cap=1).max() == 1


def test_the_pairs_loss():
    even, log2 = logits([0.5, 0.5]), math.log(2)
    loss = sed.pair_loss(even, even, torch.tensor([0]), sed.Settings(disagreement=0.5, cap=10))
    assert loss.item() == pytest.approx((log2 + 0.5 * (1 / log2) * log2) / 2)


@pytest.mark.parametrize(
    ("heads", "pds"), [([[0, 1], [1, 0]], 2), ([[0.5, 0.5]] * 2, 1), ([[0.9, 0.1], [0.3, 0.7]], 1.6)]
)
def test_pds(heads, pds):
    graph = pds_graph([(np.zeros((2, 4, 2)), logits(*heads).numpy()[:, None])])
    assert scores_of(graph, np.eye(3, 4, dtype=np.float32))[0] == pytest.approx([pds] * 3)


def test_disagreement_raises_pds_and_the_soup_is_the_ensemble():
    torch.manual_seed(0)
    labels = torch.arange(300) % 3
    features = torch.randn(300, 8) + 1.5 * torch.eye(3, 8)[labels] + 5
    inputs = (features - features.mean(0)) / (features - features.mean(0)).std()

    def members(settings):
        return torch.stack([head(inputs) for head in sed.fit_heads(inputs, labels, 3, settings)])

    plain, diverse = (members(sed.Settings(disagreement=weight)).softmax(2) for weight in (0, 2))
    assert diverse.amax(0).sum(1).mean() > plain.amax(0).sum(1).mean() + 0.1
    assert torch.allclose(
        torch.from_numpy(sed.soup(features.numpy(), labels.numpy(), 3).logits(features.numpy())),
        members(sed.FOR_SOUP).mean(0),
        atol=1e-4,
    )


def test_spoilt_copies_teach_both_detectors_a_change_that_distance_hardly_shows():
    random = np.random.default_rng(0)
    labels, is_spoilt = np.arange(900) % 3, np.arange(900) % 2 == 1
    rows = np.float32(random.normal(2, 1, (900, 64)) + 4 * np.eye(3, 64)[labels])
    rows[is_spoilt, 5] -= 3
    images, fresh = (Features(rows, labels, is_spoilt).where(part) for part in (slice(600), slice(600, None)))
    strange = np.float32(random.normal(2, 1, (100, 64)) + 9 * np.eye(64)[9])

    def aurocs(candidate):
        usual, *others = scores_of(candidate.fit(images), fresh.clean().rows, fresh.spoilt_rows(), strange)
        return [ood.auroc(usual, each) for each in others]

    plain, checked = aurocs(Candidate()), aurocs(Candidate(lens_check=True))
    assert checked[0] > plain[0] + 0.15 and checked[1] > plain[1] - 0.02
    agreeing, disagreeing = (aurocs(Candidate(sed.Settings(128, on_spoilt=weight)))[0] for weight in (0, 0.1))
    assert disagreeing > agreeing + 0.15


def test_knn_is_the_mean_distance_to_the_nearest_three():
    bank = neighbours.Bank(np.zeros(2), np.array([[1, 0], [0.6, 0.8], [0, 1], [-1, 0]]))
    assert scores_of(knn_graph(bank), np.float32([[7, 0]]))[0] == pytest.approx([1 - 1.6 / 3])


def test_a_full_bank_drops_near_copies_and_keeps_rare_sights():
    random = np.random.default_rng(0)
    rare = np.eye(16)[1:6]
    bank = neighbours.fill_bank(np.vstack([np.eye(16)[0] + random.normal(0, 0.01, (5000, 16)), rare]))
    assert len(bank.rows) == neighbours.ROWS and ((bank.rows @ rare.T).max(0) > 0.7).all()


def test_auroc_is_scikit_learns_with_ties():
    known, unknown = np.random.default_rng(0).integers([[0], [3]], 9, (2, 200))
    assert ood.auroc(known, unknown) == pytest.approx(
        roc_auc_score([0] * 200 + [1] * 200, [*known, *unknown])
    )


@pytest.mark.parametrize("count", [19, 50, 400])
def test_thresholds_give_the_asked_false_alarms_on_average(count):
    draws = np.random.default_rng(0).random((2000, count))
    assert np.mean([1 - ood.threshold(row, 0.05) for row in draws]) == pytest.approx(0.05, abs=0.003)


def test_style_convolution_is_a_kernel_for_each_image():
    torch.manual_seed(0)
    layer, x, styles = network.StyleConv(4), torch.randn(2, 5, 4), torch.randn(2, 4)
    kernels = nn.functional.normalize(layer.weight * (1 + styles[..., None]), dim=1)
    assert torch.allclose(layer(x, styles), x @ kernels, atol=1e-5)


def test_birdms_losses():
    right, up = torch.tensor([[[1.0, 0]]]), torch.tensor([[[0, 2.0]]])
    assert network.reconstruction_error([right] * 3, [5 * right, up, -right]).item() == pytest.approx(
        0 + 1 + 2
    )

    z, prototype = torch.tensor([2.0], requires_grad=True), torch.tensor([0.0], requires_grad=True)
    (loss := network.quantisation_loss(z, prototype)).backward()
    assert (loss.item(), prototype.grad.item(), z.grad.item()) == (5, -4, 1)

    # Under a linear mapping, codes that fill the region cost nothing; those outside pay for the overshoot.
    filling = torch.linspace(-1, 1, 500)[:, None]
    for codes, cost in ((filling, 0), (2 * filling, 1 / 6)):
        loss = network.smoothness_loss(
            network.Codes(codes, codes.clamp(-1, 1), None, None), torch.eye(1), nn.Linear(1, 3)
        )
        assert loss.item() == pytest.approx(cost, abs=2e-3)


def test_auxiliary_images_teach_bnsim_alone(monkeypatch):
    monkeypatch.setattr(fit, "FEWEST_STEPS", fit.AUXILIARY_EVERY)
    maps, others = ([torch.rand(4, 2, 3) for _ in range(3)] for _ in range(2))

    def trained(auxiliary):
        torch.manual_seed(0)
        return fit._train(network.BiRDM(maps), maps, auxiliary).state_dict()

    without, taught = trained(None), trained(others)
    assert {name.split(".")[0] for name in taught if not taught[name].equal(without[name])} == {"bn_sim"}


def test_only_terms_that_help_get_weight():
    torch.manual_seed(0)
    known, unknown = torch.randn(2, 300, 4) * torch.tensor([1, 10, 1, 0])
    weights = fit.weigh_terms(known, unknown + torch.tensor([0.5, 30, -2, 0]))
    assert weights[0] == 1 and weights[1] > 0.05 and weights[2:].tolist() == [0, 0]
