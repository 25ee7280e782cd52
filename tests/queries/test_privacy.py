import pytest

from scheduler.model.privacy import concealed

HIDDEN = {"blue", "green"}.__contains__
ONE = "another team's workload"
CASES = {
    "one name": ("held for blue/x (backfill)", f"held for {ONE} (backfill)"),
    "a list": ("in use by blue/x, green/y and 1,200 more", "in use by 1,202 workloads of other teams"),
    "own names stay": ("in use by blue/x, red/a, green/y and 2 more, so", "in use by red/a and 4 more, so"),
    "the end of a sentence": ("Moving it lets blue/x.y start, or blue/z.", f"Moving it lets {ONE} start, or {ONE}."),
    "a name from an annotation": ("held for blue/app:x@y/_z; number 2", f"held for {ONE}; number 2"),
    "quotes": ("`berth release blue/x` and 'blue/y'", f"`berth release {ONE}` and '{ONE}'"),
    "the API server's words on it": (
        'refused: blue/x-0: pods "x-0" is forbidden, by budget x; number 2 in line',
        f"refused: {ONE}; number 2 in line",
    ),
}


@pytest.mark.parametrize(("text", "expected"), CASES.values(), ids=CASES)
def test_hidden_names_become_counts(text, expected):
    assert concealed(text, HIDDEN) == expected == concealed(expected, HIDDEN)


@pytest.mark.parametrize(
    "text", ["0/9 nodes", "example.blue/gpu", "sky-blue/x", "red/blue/x", "red/a: is forbidden", "leaf=spine-1/r1", ""]
)
def test_other_words_with_a_slash_stay(text):
    assert concealed(text, HIDDEN) == text
