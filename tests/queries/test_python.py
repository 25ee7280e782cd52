import json

import pytest

import berth
from tests.builders import flatten, nodes, pod


@pytest.fixture
def cluster(tmp_path):
    (tmp_path / "dump.json").write_text(json.dumps(flatten([nodes("a1 a2"), pod("<b>\x1b", on="a1")])))
    return berth.load(tmp_path / "dump.json")


def test_a_dump_answers_and_nothing_bought_stays(cluster):
    assert cluster.place(pods=3, gpus_per_pod=8, add=1, like="leaf=A").spans["leaf"] == 2
    assert cluster.place(pods=2, gpus_per_pod=8, add=1, like="a2", required="leaf").fits
    assert not cluster.place(pods=2, gpus_per_pod=8).fits


def test_answers_print_as_text_and_as_a_table_in_which_names_stay_text(cluster):
    answer = cluster.queue()
    assert "default/<b>\\x1b  running" in repr(answer)
    assert ("default/&lt;b&gt;" in answer._repr_html_(), "<b>" in answer._repr_html_()) == (True, False)


def test_bad_questions_raise(cluster):
    with pytest.raises(berth.InputError, match="pods: Input should be greater"):
        cluster.place(pods=0, gpus_per_pod=8)
    with pytest.raises(berth.NotFound):
        cluster.explain("default/absent")
