import random

import pytest

from scheduler.model.rules import Identity, PodTerm
from scheduler.model.selectors import Requirement
from scheduler.placement.rules.census import PAGE, Census, Presence, Resident

NAMESPACES = {"red": {"team": "x"}, "blue": {"team": "y"}}


def some_term(draw):
    def requirement():
        operator = draw.choice(["In", "NotIn", "Exists", "DoesNotExist"])
        return Requirement(draw.choice("abc"), operator, tuple(draw.sample("123", 2)) if "In" in operator else ())

    namespace_selector = draw.choice([None, (), (Requirement("team", "In", ("x",)),)])
    selector = tuple(requirement() for _ in range(draw.randrange(3)))
    return PodTerm(
        "zone", selector, tuple(draw.sample(["red", "blue", "green"], draw.randrange(2))), namespace_selector
    )


def some_pod(draw, name):
    labels = {key: draw.choice("123") for key in draw.sample("abc", draw.randrange(4))}
    terms = (some_term(draw),) if draw.random() < 0.1 else ()
    return Resident(name, draw.choice(["red", "blue", "green"]), labels, terms, Presence.RUNNING)


@pytest.mark.parametrize("seed", range(2))
def test_a_copy_answers_for_its_own_moment_through_any_churn(seed):
    draw, kept, present, copies = random.Random(seed), Census(), {}, []
    for step in range(12 * PAGE):
        name = str(draw.randrange(4 * PAGE))
        if draw.random() < (0.8 if step < 6 * PAGE else 0.2):
            present[name] = draw.randrange(50), some_pod(draw, name)
            kept.enter(name, *present[name])
        else:
            present.pop(name, None)
            kept.remove(name)
        if not step % 700:
            kept.roll.selected([some_term(draw)], NAMESPACES)
            copies.append((kept.roll.copy(), dict(present)))

    for roll, then in copies:
        term, asker = some_term(draw), some_pod(draw, "")
        selected = {roll.resident(entry).name: roll.rows[entry] for entry in roll.selected([term], NAMESPACES)}
        assert selected == {
            name: row
            for name, (row, pod) in then.items()
            if term.selects(Identity(pod.namespace, pod.labels), NAMESPACES)
        }
        identity = Identity(asker.namespace, asker.labels)
        assert {roll.resident(entry).name for _, entry in roll.repelling(identity, NAMESPACES)} == {
            name for name, (_, pod) in then.items() if any(term.selects(identity, NAMESPACES) for term in pod.repels)
        }


def test_pods_that_come_and_go_leave_no_pages_behind():
    kept, pod = Census(), Resident("p", "red", {}, (), Presence.RUNNING)
    for number in range(40 * PAGE):
        kept.enter(number, 0, pod)
        if number % 100:
            kept.remove(number)
    assert (kept.roll.rows >= 0).sum() == 410
    assert len(kept.roll.rows) <= 2 * PAGE
