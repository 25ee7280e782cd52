"""PyTorch, Lightning and Transformers from conda-forge, and the recipes of the docs that run on them."""

import re

from tests.nodes.programs import CACHE
from tests.tools import ROOT, run

ENVIRONMENT = CACHE.with_name("torch")
PAGE = (ROOT / "docs/stopping.md").read_text()
TORCHRUN, LIGHTNING, TRANSFORMERS = re.findall(r"(?s)```python\n(.*?)```", PAGE)
(MANIFEST,) = re.findall(r"(?s)```yaml\n(.*?)```", PAGE)


def fetch():
    if not (ENVIRONMENT / "bin/torchrun").exists():
        packages = "python=3.12", "pytorch-cpu", "lightning", "transformers", "accelerate"
        run(
            "micromamba",
            "create",
            "--yes",
            "--prefix",
            ENVIRONMENT,
            "--override-channels",
            "-c",
            "conda-forge",
            *packages,
        )
