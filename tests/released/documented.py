"""Finds the names that the users' docs give and the listed surface lacks, even of a kind that surface.py misses."""

import re

from tests.tools import ROOT

_FOR_DEVELOPERS = {"architecture.md", "performance.md"}
_NOT_PROMISED = {
    *("gpu_memory_fabric_id", "hpc_island_id", "local_block_id", "network_block_id"),  # In Oracle's node labels.
    *("tls.crt", "tls.key"),  # Keys of a Secret.
    "settings.yaml",  # A file's name, in an example.
    *("BERTH_DIFFERENTIAL_SEEDS", "BERTH_K8S_BIN", "BERTH_NEIGHBOURS"),  # Of the tests.
    # Of Lightning and Transformers.
    *("ckpt_path", "save_on_exception", "enable_jit_checkpoint", "get_last_checkpoint", "output_dir"),
    "resume_from_checkpoint",
}
_FLAG = r"(?<![\w-])--[a-z][a-z-]*"
_OTHERS_FLAGS = {
    "--enable-provisioning-requests",
    "--ignore-dra-requests",
    "--kube-version",
    "--no-hooks",
    "--set",
    "--shutdown-timeout",
}
_RECIPE = r"(?s)```python\n[^`]*?import (?:torch|lightning|transformers)\n.*?```"
"""Its names are another library's, and tests/nodes/test_training.py runs it."""


def pages():
    files = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    return {file.name: re.sub(_RECIPE, "", file.read_text()) for file in files if file.name not in _FOR_DEVELOPERS}


def _code(page):
    """Each span of code, and each line of a block."""
    for block, span in re.findall(r"```\w*\n(.*?)```|`([^`\n]+)`", page, re.DOTALL):
        yield from (span or block.replace("\\\n", " ")).splitlines()


class _Listed:
    def __init__(self, lines):
        self.lines, self.words = set(lines), set(re.findall(r"[\w-]+", "\n".join(lines)))
        self.paths = {match[1] for line in lines if (match := re.fullmatch(r"(?:setting|chart value) (\S+)", line))}
        self.sections = {path.partition(".")[0] for path in self.paths if "." in path}
        self.routes = {line.split()[1] for line in lines if line.startswith(("GET ", "POST "))}
        self.metrics = {line.split()[1].rstrip(":") for line in lines if line.startswith("metric ")}

    def has_path(self, path):
        """Docs may leave out the name of a queue or a pool, and a value with no listed parts may hold any."""
        patterns = (re.escape(one).replace(r"\.\*", r"(\.[\w-]+)?") for one in self.paths)
        inner = path.removeprefix("settings.")
        leaves = (one for one in self.paths if not any(other.startswith(f"{one}.") for other in self.paths))
        return any(re.fullmatch(one, inner) for one in patterns) or any(inner.startswith(f"{one}.") for one in leaves)

    def has_route(self, path):
        return any(re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", route), path) for route in self.routes)

    def has_metric(self, series):
        return not self.metrics.isdisjoint({series, re.sub(r"_(total|bucket|sum|count)$", "", series)})

    def lacking(self, code):
        def found(pattern):
            return re.findall(pattern, code)

        for command, rest in found(r"(?:^|\$ |kubectl |bin/|-- )berth ([a-z][a-z-]*)([^|&;#]*)"):
            wanted = [f"command {command}", *(f"command {command} {flag}" for flag in re.findall(_FLAG, rest))]
            yield from (line for line in wanted if line not in self.lines)
        if code.startswith("--"):
            yield from (flag for flag in found(_FLAG) if flag not in self.words | _OTHERS_FLAGS)
        yield from (key for key in found(r"[a-z.]*berth\.dev/[\w-]*\w") if f"key {key}" not in self.lines)
        yield from (path for path in found(r"(?<![a-z])/v1/[\w/{}.-]*[\w}]") if not self.has_route(path))
        yield from (name for name in found(r"\bberth_\w+") if not self.has_metric(name))
        yield from (name for name in found(r"\bBERTH_[A-Z_]*[A-Z]\b") if f"variable {name}" not in self.lines)
        yield from (name for name in found(r"\bBerth[A-Z]\w+") if f"alert {name}" not in self.lines)
        for name in found(r"(?<![\w./])berth\.([A-Z]\w+|\w+(?=\())"):
            yield from [f"berth.{name}"] * (f"python berth.{name}" not in self.lines)
        for path in found(r"(?:^|--set )([a-zA-Z_]+(?:\.[a-zA-Z_]+)+)(?=$|[:=])"):
            if path.partition(".")[0] in {*self.sections, "settings"} and not self.has_path(path):
                yield path
        # Kubernetes spells no name with an underscore, so these are Berth's: settings, JSON fields and columns.
        for word in found(r"\b(?!berth_)[a-z][a-z0-9]*(?:_[a-z0-9]+)+\b"):
            if word not in self.words and f"trace column {word.replace('_', '')}" not in self.lines:
                yield word


def unlisted(pages, lines):
    listed = _Listed(lines)
    found = {(name, one) for name, page in pages.items() for code in set(_code(page)) for one in listed.lacking(code)}
    return sorted(f"{page}: {name}" for page, name in found if name not in _NOT_PROMISED)
