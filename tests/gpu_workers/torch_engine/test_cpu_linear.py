import copy

import pytest
import torch

from rewardline._gpu_workers.torch_engine.cpu_linear import use_onednn


@pytest.mark.parametrize("shape", [(0, 8), (3, 8), (100, 8), (4, 50, 8)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@torch.inference_mode()
def test_it_gives_what_torch_gives(shape, dtype):
    plain = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Linear(16, 2, bias=False)).to(dtype)
    use_onednn(ours := copy.deepcopy(plain))
    strided = torch.randn(*shape, 2, dtype=dtype)[..., 0]
    torch.testing.assert_close(ours(strided), plain(strided))
