"""Runs what the docs tell people to type. A command that only reads a cluster is given the demo."""

import re
import shlex
import sys

import pytest

from tests.tools import BERTH, ROOT, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS_A_CLUSTER = re.compile(r"--apply|--server|--cluster|^berth (record|import|doctor)")
PLACEHOLDERS = {"NAME": "finetune", "NAMESPACE": "research"}


def blocks(language, pages=PAGES):
    return [block for page in pages for block in re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())]


def commands(program):
    lines = (line for block in blocks("sh") for line in block.splitlines())
    return [re.sub(r" +#.*", "", line) for line in lines if line.startswith(f"{program} ")]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "deploy").symlink_to(ROOT / "deploy")
    (tmp_path / "job.yaml").write_text(blocks("yaml", [ROOT / "docs/jobs.md"])[0])
    (tmp_path / "settings.yaml").write_text(blocks("yaml", [ROOT / "docs/queues.md"])[0])
    return tmp_path


@pytest.mark.parametrize("command", [one for one in commands("berth") if not NEEDS_A_CLUSTER.search(one)])
def test_a_command_answers(command, folder):
    words = [PLACEHOLDERS.get(word, word) for word in shlex.split(command)[1:]]
    has_source = "--demo" in words or "--nodes" in words or words[0] == "scheduler-config"
    done = run(BERTH, *words, *["--demo"] * (not has_source), cwd=folder, check=False)
    assert done.returncode == done.stdout.startswith("Does not fit"), done.stderr
    assert done.stdout


def test_the_readme_shows_what_its_command_prints():
    (command, shown), *_ = re.findall(r"(?s)\nberth ([^\n]*)\n```\n```\n(.*?)```", PAGES[0].read_text())
    assert run(BERTH, *command.split(), check=False).stdout.startswith(shown)


def test_the_first_job_fits_in_one_leaf(folder):
    assert "1 leaf, 4 nodes" in run(BERTH, "place", "--demo", "-f", "job.yaml", cwd=folder).stdout


def test_the_http_example_is_answered(demo):
    (words,) = map(shlex.split, commands("curl"))
    assert demo.http.post(words[2].removeprefix("127.0.0.1:8080"), content=words[-1]).json()["fits"]


def test_the_python_example_runs(demo):
    (example,) = blocks("python", [ROOT / "docs/queries.md"])
    script = example.replace("http://127.0.0.1:8080", demo.url) + "print(cluster.queue())"
    assert "research/finetune" in run(sys.executable, "-c", script).stdout
