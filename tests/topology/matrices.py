"""Matrices in the shape that nvidia-smi prints."""


def matrix(gpus, link, nics=(), numa=lambda gpu: 0):
    """`link(a, b)` gives the cell between two GPUs; each of `nics` is a list of its cells, by GPU."""
    names = [f"GPU{gpu}" for gpu in range(gpus)] + [f"NIC{nic}" for nic in range(len(nics))]
    lines = ["\t" + "\t".join([*names, "CPU Affinity", "NUMA Affinity", "GPU NUMA ID"])]
    for a in range(gpus):
        cells = [" X " if a == b else link(a, b) for b in range(gpus)] + [nic[a] for nic in nics]
        lines.append("\t".join([names[a], *cells, "0-31", str(numa(a)), "", "N/A"]))
    for index, nic in enumerate(nics):
        lines.append(
            "\t".join([f"NIC{index}", *nic, *(" X " if other == index else "SYS" for other in range(len(nics)))])
        )
    legend = ["", "Legend:", "", "  X    = Self", "  SYS  = Across sockets", "", "NIC Legend:", ""]
    return "\n".join([*lines, *legend, *(f"  NIC{index}: mlx5_{index + 4}" for index in range(len(nics)))]) + "\n"


PAIRS = matrix(
    4, lambda a, b: "NV12" if a // 2 == b // 2 else "SYS", [["PIX", "NODE", "SYS", "SYS"]], lambda gpu: gpu // 2
)
