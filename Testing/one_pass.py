"""The sizes of the network that release 0.1.0 shipped, which users may have trained further."""

from SuperResolutionLib.networks.mtvnet.one_pass.config import OnePassConfig

COMPACT = OnePassConfig(
    context_sizes=(48, 32),
    patch_sizes=(12, 8),
    shallow_channels=(0, 48),
    blocks=(1, 1),
    layers=(2, 2),
    scale=1,
    width=32,
    growth=16,
    heads=2,
    window=4,
    carriers=2,
    head_channels=(),
    stochastic_depth=0.0,
    mlp_ratios=(2,),
    position_width=16,
    carrier_position_code=False,
    carrier_bias=False,
    trunk_blocks=(2, 2),
)
