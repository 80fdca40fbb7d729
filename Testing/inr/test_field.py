import numpy as np
import pytest
import torch

from SuperResolutionLib.networks.inr.adam import Adam
from SuperResolutionLib.networks.inr.encoding import cell_centres, one_blob, sawtooth
from SuperResolutionLib.networks.inr.field import GRID_RATE, MLP_RATE, Lattice, Layout, Level, TwoFactorField
from SuperResolutionLib.networks.inr.paper import LAYOUT
from SuperResolutionLib.networks.inr.remainder import FieldRemainder
from SuperResolutionLib.reconstruction.edge_prior import Smoothness
from SuperResolutionLib.request import INR_PARTS

SMALL = Layout((Level((4, 5, 6), 2, 2.0), Level((7, 3, 5), 3, 3.2)), (3, 4, 3), hidden=8)
ABLATIONS = [(), *((part,) for part in INR_PARTS)]


def shaken(without=()):
    field, generator = TwoFactorField(SMALL, without), torch.Generator().manual_seed(1)
    for parameter in field.parameters():
        parameter.data += torch.randn(parameter.shape, generator=generator)
    return field


@pytest.mark.parametrize("without", ABLATIONS)
def test_the_separable_form_equals_scattered_look_ups(without):
    field, cells = shaken(without), (6, 70, 66)  # several blocks
    scattered = field.at(torch.cartesian_prod(*map(cell_centres, cells))).view(cells)
    assert torch.allclose(Lattice(field, cells).render(), scattered, atol=1e-3)


@pytest.mark.parametrize("part", INR_PARTS)
def test_each_switch_changes_the_field(part):
    points = torch.rand(50, 3, generator=torch.Generator().manual_seed(0))
    whole, partial = shaken(), TwoFactorField(SMALL, [part])
    partial.load_state_dict(whole.state_dict(), strict=False)
    assert not torch.allclose(whole.at(points), partial.at(points), atol=1e-2)


def test_the_sawtooth_repeats_and_one_blob_does_not_wrap():
    assert torch.allclose(sawtooth(torch.tensor([0.1, 0.35, 0.85]), 4), torch.tensor(0.4), atol=1e-6)
    middle, edge = one_blob(torch.tensor([0.47, 0.0]))
    assert middle.sum() == pytest.approx(1) and middle.argmax() == 7 and middle.count_nonzero() == 3
    assert edge.tolist() == [0.5] + [0] * 15


def test_the_paper_preset_has_the_papers_sizes():
    assert [level.nodes[0] for level in LAYOUT.levels] == [int(32 * 4 ** (i / 5) + 1e-9) for i in range(6)]
    assert [level.repeats for level in LAYOUT.levels] == pytest.approx([2, 3.2, 4.4, 5.6, 6.8, 8])


@pytest.mark.parametrize("without", ABLATIONS)
def test_the_remainder_starts_at_zero_and_every_part_learns(without):
    target = torch.randn(9, 12, 7, generator=torch.Generator().manual_seed(0))
    remainder = FieldRemainder(target, without)
    assert remainder.render().abs().max() < 1e-6
    parameters = remainder.grids() + remainder.mlp()
    before, adam = [parameter.detach().clone() for parameter in parameters], Adam(remainder)
    for _ in range(3):
        (remainder.render() - target).square().sum().backward()
        adam.step(1.0)
    assert not any(map(torch.equal, before, parameters))


def test_adam_matches_torchs_with_the_two_rates():
    ours, theirs = shaken(), shaken()
    groups = [{"params": theirs.grids(), "lr": GRID_RATE}, {"params": theirs.mlp(), "lr": MLP_RATE}]
    adam, reference = Adam(ours), torch.optim.Adam(groups, betas=(0.8, 0.85), eps=1e-3)
    for _ in range(4):
        reference.zero_grad()
        for field in (ours, theirs):
            Lattice(field, (5, 5, 5)).render().square().mean().backward()
        adam.step(1.0)
        reference.step()
    assert all(torch.allclose(a, b, atol=1e-5) for a, b in zip(ours.parameters(), theirs.parameters(), strict=True))


def diffusion_around(volume):
    smoothness = Smoothness(volume)
    smoothness.follow(volume)

    def apply(values):
        gradient = torch.zeros_like(values)
        smoothness.add_gradient(values, gradient)
        return gradient

    return apply


def test_the_smoothness_gradient_is_that_of_a_convex_penalty_which_ignores_offsets():
    volume = 0.1 * torch.randn(4, 5, 3, generator=torch.Generator().manual_seed(0))
    apply = diffusion_around(volume)
    matrix = torch.stack([apply(unit.view(volume.shape)).flatten() for unit in torch.eye(volume.numel())])
    eigenvalues = torch.linalg.eigvalsh(matrix.double())
    assert torch.allclose(matrix, matrix.T, atol=1e-6)
    assert matrix.sum(1).abs().max() < 1e-5 and eigenvalues[1] > 1e-3


def test_smoothing_runs_along_a_diagonal_edge_and_not_across_it():
    k, j, _ = torch.from_numpy(np.indices((24, 24, 6), np.float32))
    apply, near = diffusion_around(torch.tanh((k - j) / 2)), (k - j).abs() < 2
    along, across = (
        float((wave * apply(wave))[near].sum()) for wave in (torch.sin((k + j) / 2), torch.cos((k - j) / 2))
    )
    assert along > 10 * abs(across)
