"""Inputs that are nearly right: sound ones with a few things changed, and objects drawn from the wire structs."""

import copy
from functools import cache

from hypothesis import strategies as st
from msgspec import inspect

from scheduler.kube.samples import CLIQUE, LEAF
from scheduler.model import keys

NUMBERS = [0, 1, 2, 3, 8, -1, 16_384, 16_385, 2**31 - 1, -(2**31), 2**31, 2**53, 2**63 - 1, 2**64, 10**400]
WORDS = [
    *("", " ", "a1", "b1", "g", "default", "berth", "leaf", "node", "true", "null", "0", "1", "2", "-1", "1.5", "²"),
    *("4Gi", "8Ei", "1e30", "1e-99", "NaN", "9" * 400, "9" * 5000, "\0", "\ud800", "é" * 300, "(", "{}", "a/b/c"),
    *("In", "NotIn", "Exists", "Gt", "NoSchedule", "Always", "Running", "Indexed", "DoNotSchedule", "ScheduleAnyway"),
    *("2026-01-01T00:00:00Z", "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "kubernetes.io/hostname", LEAF),
]
NAMES = [*sorted(keys.POD_KEYS), keys.DEVICES, LEAF, CLIQUE, "cpu", "memory", "pods", "nvidia.com/gpu", "app", ""]
SYNTAX = [
    *('"', "'", "{", "}", "[", "]", ",", ";", ":", ": ", "- ", "? ", "\n", "\r", "\t", " ", "#", "---\n", "...\n", "|"),
    *("&a ", "*a", "<<: ", "!!bool ", "!!int ", "!!float ", "!!map ", "!!seq ", "!!binary ", "!x ", "\\ud800", "\\"),
    *("0x", "1:2:3", "e999", ".inf", "9" * 400, "\ufeff", "\0", "²", "٣", "GPU9", "NV999", " X ", "NIC0"),
]

scalars = st.sampled_from([None, True, 0.5, 1e30, float("inf"), float("nan"), *NUMBERS, *WORDS])
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(NAMES), inner, max_size=2)
)


def _places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


# Hypothesis favours early choices, which would leave the far end of a document alone. This is seeded, and uniform.
_chance = st.randoms(use_true_random=True)


@st.composite
def mutated(draw, document):
    """With a few values changed, removed or added. Most keep their type, so that they get past the decoder."""
    document, chance = copy.deepcopy(document), draw(_chance)
    for _ in range(chance.randint(1, 3)):
        if not (places := list(_places(document))):
            break
        holder, key = chance.choice(places)
        old, change = holder[key], chance.choice(["alike", "alike", "alike", "anything", "remove"])
        if change == "remove":
            del holder[key]
        elif change == "anything":
            holder[key] = draw(values)
        elif isinstance(old, dict):
            old[chance.choice(NAMES)] = chance.choice(WORDS)
        elif isinstance(old, list):
            holder[key] = copy.deepcopy(old) + old
        else:
            holder[key] = chance.choice(WORDS + NUMBERS if isinstance(old, str) else NUMBERS)
    return document


@st.composite
def damaged(draw, text):
    """As bytes, with a few stretches replaced by syntax or noise, and perhaps cut off."""
    data, chance = text.encode(), draw(_chance)
    for _ in range(chance.randint(1, 3)):
        start, insert = chance.randint(0, len(data)), chance.choice(SYNTAX).encode()
        if chance.random() < 0.1:
            insert = chance.randbytes(2)
        if chance.random() < 0.5:
            start = data.find(b": ", start) + 2  # Where a value starts.
        data = data[:start] + insert + data[start + chance.choice([0, 0, 0, 1, 5, 40, len(data)]) :]
    return data


@cache
def drawn_from(struct):
    """Objects with any of the fields that Berth reads, each of the right type."""
    fields = inspect.type_info(struct).fields
    required = {field.encode_name: _of_type(field.type) for field in fields if field.required}
    optional = {field.encode_name: _of_type(field.type) for field in fields if not field.required}
    return st.fixed_dictionaries(required, optional=optional)


def _of_type(kind):
    match kind:
        case inspect.StructType():
            return st.deferred(lambda: drawn_from(kind.cls))
        case inspect.UnionType():
            return st.one_of([_of_type(choice) for choice in kind.types if not isinstance(choice, inspect.NoneType)])
        case inspect.VarTupleType() | inspect.ListType():
            return st.lists(_of_type(kind.item_type), max_size=2)
        case inspect.DictType():
            return st.dictionaries(st.sampled_from(NAMES), _of_type(kind.value_type), max_size=2)
        case inspect.IntType():
            return st.sampled_from([number for number in NUMBERS if kind.le is None or number <= kind.le])
        case inspect.StrType():
            return st.sampled_from([word for word in WORDS if word != "\ud800"])
        case inspect.BoolType():
            return st.booleans()
    return values
