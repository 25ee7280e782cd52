import json
import re

import pytest

from tests.topology.matrices import PAIRS
from topology.catalogue import catalogue_layout
from topology.errors import InputError
from topology.smi import parse_matrix


def test_a_matrix_becomes_a_graph():
    layout = parse_matrix(PAIRS)
    assert (layout.nvlink_domains, layout.numa) == ([[0, 1], [2, 3]], (0, 0, 1, 1))
    assert layout.nearest_nics == [("PIX", "mlx5_4"), ("NODE", "mlx5_4"), ("SYS", "mlx5_4"), ("SYS", "mlx5_4")]
    assert set(layout.graph["pcie-switch", 0]) == {("gpu", 0), ("nic", 0)}
    assert set(layout.graph["numa", 1]) == {("gpu", 2), ("gpu", 3)}


PASTES = {
    "spaces": PAIRS.expandtabs(),
    "single spaces": re.sub(r"[\t ]+", " ", PAIRS),
    "CRLF": PAIRS.replace("\n", "\r\n"),
    "ANSI codes": PAIRS.replace("GPU0", "\x1b[4mGPU0", 1).replace("NUMA ID", "NUMA ID\x1b[0m"),
    "a prompt": f"root@gpu0:~# nvidia-smi topo -m\n{PAIRS}root@gpu0:~# ",
    "a quoted code block": "```\n" + PAIRS.replace("\n", "\n> ") + "```",
    "SOC": PAIRS.replace("SYS", "SOC"),
    "device names as headers": PAIRS.replace("NIC0", "mlx5_4"),
    "an empty cell": PAIRS.replace("0-31", ""),
    "an empty cell, with spaces": PAIRS.replace("0-31", "").expandtabs(),
    "fused cells": PAIRS.replace("SYS\tSYS", "SYSSYS"),
    "lower case": PAIRS.lower(),
    "blank lines": PAIRS.replace("\n", "\n\n"),
}


@pytest.mark.parametrize("text", PASTES.values(), ids=PASTES)
def test_a_paste_reads_as_the_clean_matrix_does(text):
    assert parse_matrix(text) == parse_matrix(PAIRS)


@pytest.mark.parametrize("kept", ["\t\t\t\tN/A", "\t0-31\t\t\t", ""], ids=["the last", "the first", "none"])
def test_affinity_columns_may_be_blank_where_tabs_have_become_spaces(kept):
    blank = re.sub(r"\t0-31\t\d\t\tN/A", kept, PAIRS).expandtabs()
    assert (parse_matrix(blank).cells, parse_matrix(blank).numa) == (parse_matrix(PAIRS).cells, (None,) * 4)


BROKEN = {
    "row GPU3 is missing": PAIRS[: PAIRS.index("\nGPU3")],
    "row GPU3 has 2 links where 5": PAIRS[: PAIRS.index("\nGPU3") + 13],
    "row GPU0 has PHB under GPU1, but row GPU1 has NV12": PAIRS.replace("NV12", "PHB", 1),
    "row GPU0 appears twice": PAIRS * 2,
    "row GPU0 ends before its NUMA columns": PAIRS.replace("\t0\t\tN/A", "", 1),
    "found no GPU rows": "NAME STATUS\nnode1 Ready\n",
    "over 1 MiB": "x" * (2 << 20),
}


@pytest.mark.parametrize(("message", "text"), BROKEN.items(), ids=BROKEN)
def test_a_broken_matrix_names_the_row(message, text):
    with pytest.raises(InputError, match=message):
        parse_matrix(text)


def test_published_matrices(shared_data):
    for name, expected in json.loads((shared_data / "smi/expected.json").read_text()).items():
        layout = parse_matrix((shared_data / "smi" / name).read_text())
        pairs = ((layout.link_matrix == 0).sum() - layout.gpus) // 2
        found = (
            layout.gpus,
            list(layout.nics),
            layout.nvlink_domains,
            pairs,
            list(layout.numa),
            [nic and nic[0] for nic in layout.nearest_nics],
        )
        fields = "gpu_count", "nic_names", "nvlink_components", "nvlink_pairs", "gpu_numa", "best_nic_link"
        assert found == tuple(expected[field] for field in fields), name


@pytest.mark.parametrize(
    ("products", "domains"),
    [
        ("NVIDIA-H100-80GB-HBM3 NVIDIA-H20-3e A100-SXM4-40GB NVIDIA-B200 Tesla-V100-SXM2-16GB NVIDIA-H200-SHARED", 1),
        ("NVIDIA-H100-NVL NVIDIA-A100-PCIE-40GB NVIDIA-A100-80GB-PCIe NVIDIA-RTX-A6000 Quadro-RTX-6000", 4),
        ("NVIDIA-A10 NVIDIA-L40S Tesla-V100-PCIE-32GB NVIDIA-RTX-6000-Ada-Generation NVIDIA-GeForce-RTX-4090", 8),
    ],
)
def test_the_catalogue_matches_whole_words(products, domains):
    assert {len(catalogue_layout(product, 8).nvlink_domains) for product in products.split()} == {domains}
