"""The settings that describe hardware."""

import re
from pathlib import Path

from pydantic import Field, field_validator

from topology.strict import Strict

_LEVEL_NAME = re.compile(r"nvlink|leaf|spine|core|zone|tier-[3-9]")


class SavedMatrix(Strict):
    file: Path = Field(description="Saved output of `nvidia-smi topo -m`.")
    node_selector: dict[str, str] = Field(description="Labels of the nodes that are built this way.")


class TopologyOptions(Strict):
    levels: dict[str, str] = Field(
        default={},
        description="Level name to node label key. Naming any switch tier turns off the built-in schemes.",
    )
    matrices: list[SavedMatrix] = Field(
        default=[], description="Link matrices (`file`, `node_selector`) for nodes without the agent."
    )

    @property
    def names_tiers(self) -> bool:
        return bool(self.levels.keys() - {"nvlink", "zone"})

    @field_validator("levels")
    @classmethod
    def _known_levels(cls, levels: dict[str, str]) -> dict[str, str]:
        for name in levels:
            if not _LEVEL_NAME.fullmatch(name):
                raise ValueError(f"unknown level {name!r}; use nvlink, leaf, spine, core, tier-3 to tier-9, or zone")
        return levels
