"""tilemul inside Hugging Face Transformers. docs/guides/transformers.md is the manual.

Importing this registers the quantisation method "tilemul", and the experts implementation of that name.
"""

from transformers.utils.versions import require_version

require_version("transformers>=5.27", "tilemul.transformers plugs into the loader of that version")

from tilemul.transformers import _experts, _quantizer  # noqa: E402, F401  They register.
from tilemul.transformers._config import TilemulConfig  # noqa: E402
from tilemul.transformers._published import from_pretrained  # noqa: E402

__all__ = ["TilemulConfig", "from_pretrained"]
