"""The layers of both architectures, one idea a file. They work in other networks too. Maps are (B, H, W, C).

Whatever branches on a size or on `None` is a function under `torch.fx.wrap`, because FX has only proxies to branch on.
That wraps the name in its own file alone, so other files call it through its module, as in `groups.to_groups(...)`.
The modules stay traceable, so their linear layers remain nodes of an FX graph.
"""

from .cbam import CBAM
from .cluster_attention import ClusterAttention
from .clustering import BalancedClustering
from .ehsa import EHSA
from .hlsa import HLSA
from .local_conv import LocalConv
from .stage_skip import Shortcut

__all__ = ["CBAM", "EHSA", "HLSA", "BalancedClustering", "ClusterAttention", "LocalConv", "Shortcut"]
