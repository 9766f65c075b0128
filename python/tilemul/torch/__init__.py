"""tilemul inside PyTorch models. docs/reference/pytorch.md is the manual.

Importing this registers the operators under torch.ops.tilemul. It reroutes nothing until enable() is called.
"""

from tilemul.torch import (  # noqa: F401  They register.
    _autograd,
    _compiler,
    _conversions,
    _loss,
    _mlp,
    _moe,
    _operators,
    _process_group,
    _sharding,
)
from tilemul.torch._experts import Experts
from tilemul.torch._functional import (
    mixed_dtypes_linear,
    sparse_semi_structured_addmm,
    sparse_semi_structured_linear,
    sparse_semi_structured_mm,
)
from tilemul.torch._kernels import Report
from tilemul.torch._loading import from_checkpoint
from tilemul.torch._models import convert
from tilemul.torch._modules import Float8Linear, QuantizedLinear
from tilemul.torch._rerouting import disable, enable, offer_to_inductor, report
from tilemul.torch._reuse import reuse_rounded_weights
from tilemul.torch._sharding import shard

_process_group.release_default_group()

__all__ = [
    "Experts",
    "Float8Linear",
    "QuantizedLinear",
    "Report",
    "convert",
    "disable",
    "enable",
    "from_checkpoint",
    "mixed_dtypes_linear",
    "offer_to_inductor",
    "report",
    "reuse_rounded_weights",
    "shard",
    "sparse_semi_structured_addmm",
    "sparse_semi_structured_linear",
    "sparse_semi_structured_mm",
]
