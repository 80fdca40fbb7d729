import pytest
import torch

from SuperResolutionLib.networks.inr.encoding import cell_centres, one_blob, sawtooth
from SuperResolutionLib.networks.inr.field import Lattice, Layout, Level, TwoFactorField
from SuperResolutionLib.networks.inr.paper import LAYOUT
from SuperResolutionLib.request import INR_PARTS

SMALL = Layout(
    (Level((4, 5, 6), 2, 1, True, ((-0.1, 0.9), (0, 1), (0.05, 1.2))), Level((7, 3, 5), 3, 3.2)),
    (3, 4, 3),
    8,
    contrasts=2,
    skips=True,
)
ABLATIONS = [(), *((part,) for part in INR_PARTS)]


def shaken(without=()):
    field, generator = TwoFactorField(SMALL, without), torch.Generator().manual_seed(1)
    for parameter in field.parameters():
        parameter.data += torch.randn(parameter.shape, generator=generator)
    return field


@pytest.mark.parametrize("without", ABLATIONS)
def test_the_separable_form_equals_scattered_look_ups(without):
    field, cells = shaken(without), (9, 70, 66)  # several blocks
    scattered = field.at(torch.cartesian_prod(*map(cell_centres, cells))).view(2, *cells)
    lattice = Lattice(field, cells)
    assert torch.allclose(lattice.render(lattice.coefficients(), lattice.basis()), scattered, atol=2e-3)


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
