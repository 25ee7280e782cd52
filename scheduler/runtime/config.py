"""Loads the settings from a YAML file and BERTH_* variables. The variables win."""

import difflib
import logging
import os
from pathlib import Path
from typing import Any

from pydantic import ValidationError, model_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict, SettingsError

from scheduler.kube.files import read_text, text_documents
from scheduler.model.settings import Settings
from scheduler.runtime.migration import RETIRED, migrated
from topology.errors import InputError
from topology.strict import describe

log = logging.getLogger("berth")

_RETIRED_VARIABLES = {f"BERTH_{name.upper()}": name for name in RETIRED if "." not in name}


class _WithVariables(BaseSettings, Settings):
    model_config = SettingsConfigDict(env_prefix="BERTH_", env_nested_delimiter="__", extra="forbid", frozen=True)

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings

    @model_validator(mode="before")
    @classmethod
    def _in_the_present_format(cls, values: dict[str, Any]) -> dict[str, Any]:
        current, dropped = migrated(values)
        dropped += [variable for variable in _RETIRED_VARIABLES if variable in os.environ]
        if dropped:
            log.warning(f"dropped from the settings, since one backfill plan has replaced them: {', '.join(dropped)}")
        return current


def load_settings(file: Path | None) -> Settings:
    _refuse_misspelt_variables()
    try:
        return _WithVariables(**(_read(file) if file else {}))
    except ValidationError as error:
        raise InputError(f"bad settings: {describe(error.errors())}") from error
    except SettingsError as error:
        raise InputError(f"bad settings: {error}; a list or a map in a variable is written as JSON") from error


def checked_settings(file: Path | None) -> Settings:
    from scheduler.kube.nodes import saved_layout  # It takes a second to import, and `load_settings` needs none of it.

    settings = load_settings(file)
    for saved in settings.topology.matrices:
        saved_layout(saved.file)
    return settings


def _read(file: Path) -> dict[str, Any]:
    try:
        found = text_documents(read_text(file), distinct_keys=True)
    except InputError as error:
        raise InputError(f"{file}: {error}") from error
    if len(found) > 1 or not all(isinstance(document, dict) for document in found):
        raise InputError(f"{file} must be one YAML mapping of settings")
    values: dict[str, Any] = found[0] if found else {}
    if private := [name for name in values if name.startswith("_")]:
        raise InputError(f"bad settings: unknown field {private[0]!r}")
    topology = values.get("topology")
    matrices = topology.get("matrices") if isinstance(topology, dict) else None
    for matrix in matrices if isinstance(matrices, list) else ():
        if isinstance(matrix, dict) and isinstance(matrix.get("file"), str):
            matrix["file"] = file.parent / matrix["file"]
    return values


def _refuse_misspelt_variables() -> None:
    """Only near misses: Kubernetes itself sets BERTH_PORT and the like for a Service named berth."""
    valid = [f"BERTH_{name.upper()}" for name in Settings.model_fields]
    for variable in os.environ:
        name = variable.upper().partition("__")[0]
        if name.startswith("BERTH_") and name not in valid and name not in _RETIRED_VARIABLES:
            starts = [known for known in valid if name.startswith(known + "_")]
            if near := starts or difflib.get_close_matches(name, valid, 1, 0.88):
                raise InputError(f"unknown setting {variable}; did you mean {near[0]}{'__...' if starts else ''}?")
