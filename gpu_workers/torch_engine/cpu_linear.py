"""Matrix products in float32 on a CPU. torch gives them to MKL, which on AMD runs at half oneDNN's speed."""

import torch
from torch.nn.functional import linear

FEWEST_ROWS = 32  # with fewer, converting costs more than it saves


class OneDnnLinear(torch.nn.Linear):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if input.dtype != torch.float32 or input.numel() < FEWEST_ROWS * self.in_features:
            return super().forward(input)
        return linear(input.to_mkldnn(), self.weight, self.bias).to_dense()


def use_onednn(model: torch.nn.Module) -> None:
    if torch.backends.mkldnn.is_available():
        for module in model.modules():
            if type(module) is torch.nn.Linear:
                module.__class__ = OneDnnLinear
