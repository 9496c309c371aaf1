"""What each process of the DDP test runs. A spawned process has to import it by name."""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from helpers import assert_close, narrow


def two_steps(name, switches, checkpointing, rank=None):
    """The weights after steps on four images, or on this rank's two. An unused parameter stops the second step."""
    torch.manual_seed(0)
    model = narrow(name, img_size=(72, 100), drop_path_rate=0.0, **switches).double().train()
    model.set_grad_checkpointing(checkpointing)
    network = model if rank is None else DistributedDataParallel(model)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
    for x in torch.randn(2, 4, 3, 72, 100, dtype=torch.float64):
        optimiser.zero_grad()
        network(x if rank is None else x.chunk(2)[rank]).square().mean().backward()
        optimiser.step()
    return model.state_dict()


def ddp_process(rank, cases, store):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
    for case in cases:
        assert_close(two_steps(*case, rank), two_steps(*case[:2], False), 1e-9)
    dist.destroy_process_group()
