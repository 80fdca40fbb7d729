"""An untrained MTVNet of the shipped kind, small enough to run anywhere. Its detail is arbitrary, but not zero."""

from dataclasses import replace

import torch

from SuperResolutionLib.networks.mtvnet.one_pass.network import AnyRatioMTVNet
from SuperResolutionLib.networks.weights import save_weights
from Testing.one_pass import COMPACT


def save_small_network(path):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = AnyRatioMTVNet(replace(COMPACT, shallow_channels=(0, 8), trunk_blocks=(1, 1)))
        torch.nn.init.normal_(model.detail.weight, std=0.02)
    save_weights(model, path)
    return path
