"""Compiles every kernel, or loads it from the cache, so that no real request pays for that."""

from threading import Event

import numpy as np

from scheduler.model.cards import Card, Container, Share, size_of_cards
from scheduler.model.node import Node
from scheduler.model.pod import Pod, Shape
from scheduler.model.request import Request, Role
from scheduler.model.resources import NVIDIA_GPU, resources
from scheduler.placement.card_choice import choose_cards
from scheduler.placement.clearing import Blocker, clear_room
from scheduler.placement.jit import KERNELS
from scheduler.placement.kernels.forecast import Jobs, Kinds, play_out
from scheduler.placement.ledger import Ledger
from scheduler.placement.problem import Problem
from scheduler.placement.scoring import ShapeMix, score_nodes
from scheduler.placement.usage import Payer
from topology.catalogue import catalogue_layout
from topology.schemes import Site

_warm = Event()


def is_warm() -> bool:
    return _warm.is_set()


def warm_up() -> None:
    if _warm.is_set():
        return
    try:
        _run_each()
    except Exception:  # A damaged cache can fail in any way that unpickling can.
        for kernel in KERNELS:
            kernel.compiled.recompile()
        _run_each()
    _warm.set()


def _run_each() -> None:
    _run_on_cards()
    shape, ledger, mix = Shape(((NVIDIA_GPU, 2),)), Ledger(), ShapeMix()
    for name in "ab":
        ledger.set_node(Node(name, {}, shape.requests, Site(), layout=catalogue_layout("H100", 2)))
    ledger.charge("pod", "a", shape.requests, Payer(""))
    clear_room(Problem(ledger.view(), Request((Role(shape, (0, 1)),))), [Blocker([("a", shape.requests)], 0, 1)])
    mix.observe(shape)
    one, none = np.ones(1, np.int64), np.zeros(0, np.int64)
    kinds, jobs = Kinds(one, one[None] - 1, one[None] > 0), Jobs(np.arange(2), one - 1, one, none[None], one - 1)
    play_out(one, none, kinds, jobs, np.ones(1), none, False)
    score_nodes(ledger.view(), shape, np.flatnonzero(ledger.view().slots(shape)), mix)


def _run_on_cards() -> None:
    share, cards, ledger, mix = Share(2, 1, cores=0), (Card(2),) * 3, Ledger(), ShapeMix()
    shape, size = Shape(((share.name, 1),)), resources({NVIDIA_GPU: 3} | size_of_cards(cards))
    ledger.set_node(Node("a", {}, size, Site(), cards=cards, card_ids=tuple("xyz")))
    mix.observe(shape)
    score_nodes(ledger.view(), shape, np.flatnonzero(ledger.view().slots(shape)), mix)
    choose_cards(ledger.view(), "a", [Pod("", "", "", shape, containers=(Container(share),))], mix, False)
    ledger.charge("pod", "a", size, Payer(""))
    clear_room(Problem(ledger.view(), Request((Role(shape, (0,)),))), [Blocker([("a", size)], 0, 1)])
