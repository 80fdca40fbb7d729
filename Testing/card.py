"""A job run as for a graphics card that is not there, with what it asks of that card counted."""

from collections import Counter
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from SuperResolutionLib import pipeline
from SuperResolutionLib.inputs import Inputs
from SuperResolutionLib.plan import plan_for
from SuperResolutionLib.reconstruction import device_choice
from SuperResolutionLib.runtime import device

aten = torch.ops.aten


class Counts(TorchDispatchMode):
    """The meta device stands for the card. What is read back from it is all ones."""

    def __init__(self):
        super().__init__()
        self.calls, self.views, self.uploads, self.waits = Counter(), 0, 0, 0

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        options = options or {}
        self.calls[operator.__name__] += 1
        self.views += operator.is_view
        if operator is aten._local_scalar_dense.default and arguments[0].is_meta:
            self.waits += 1
            return 1
        if operator in (aten._to_copy.default, aten.copy_.default):
            is_copy = operator is aten.copy_.default
            source = arguments[is_copy]
            target = arguments[0].device if is_copy else options.get("device", source.device)
            self.uploads += source.is_cpu and target.type == "meta"
            if source.is_meta and target.type == "cpu":
                self.waits += 1
                return (
                    arguments[0].fill_(1)
                    if is_copy
                    else torch.ones(source.shape, dtype=options.get("dtype", source.dtype))
                )
        return operator(*arguments, **options)


def counted_as_for_a_card(volumes, request, free_bytes):
    inputs = Inputs.of(*volumes)
    plan = plan_for(inputs, request)
    if hasattr(plan.algorithm, "model"):
        plan.algorithm.model()  # reading the file is no work of the card's
    with (
        patch.object(device_choice, "choose_device", lambda *_: (torch.device("meta"), [])),
        patch.object(device, "free_bytes", lambda _: free_bytes),
        Counts() as counts,
    ):
        assert pipeline.run(plan, inputs).device == "meta"
    return counts
