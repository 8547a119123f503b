"""Forms a group, with an address and a secret that the ranks agree on through PyTorch's store.

A store can outlive its ranks, as it does when torchrun restarts them, and hosts count restarts
differently. So nothing that is found there is trusted: each rank knocks with a fresh name, and rank
0 answers to that name with a fresh folder for the rest.
"""

from __future__ import annotations

import json
import os
import secrets
import socket
import time
from collections.abc import Iterable
from datetime import timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import Any, NamedTuple

import torch.distributed as dist

import ringfold

from ._watcher import pause


class Card(NamedTuple):
    """What a rank says about itself."""

    # Equal on ranks that can share a Unix socket.
    machine: str
    # Its own address on the way to the store, and the store's. A file store has none.
    route: list[str]


def join(
    store: dist.Store, rank: int, size: int, timeout: timedelta, *, is_default: bool
) -> ringfold.Group:
    if is_default and _has_coordinator(rank, size):
        return ringfold.init(rank=rank, size=size, timeout=timeout)
    # These describe the launcher's group, which this one is not.
    apart: dict[str, Any] = {"join": 0, "min_size": 1, "max_size": size}
    if size == 1:
        return ringfold.init(rank=0, size=1, timeout=timeout, **apart)
    card = Card(_machine(), _route(store))
    folder = (
        _answer(store, card, size, timeout) if rank == 0 else _knock(store, card, rank, timeout)
    )
    store.wait([f"{folder}/invitation"], timeout)
    coordinator, secret = json.loads(store.get(f"{folder}/invitation"))
    group = ringfold.init(
        rank=rank, size=size, coordinator=coordinator, secret=secret, timeout=timeout, **apart
    )
    if rank == 0:
        store.delete_key(f"{folder}/invitation")
    return group


def _has_coordinator(rank: int, size: int) -> bool:
    """Whether `ringfold run`, or the user, has named one for these very ranks."""
    place = {"RINGFOLD_RANK": str(rank), "RINGFOLD_SIZE": str(size)}
    is_ours = all(os.environ.get(name) in (None, "", value) for name, value in place.items())
    return is_ours and bool(os.environ.get("RINGFOLD_COORDINATOR"))


def _knock(store: dist.Store, card: Card, rank: int, timeout: timedelta) -> str:
    name = secrets.token_hex(16)
    store.set(f"knock/{rank}", name)
    try:
        store.wait([name], timeout)
    except RuntimeError as error:
        raise _absent([0], timeout) from error
    folder = store.get(name).decode()
    store.set(f"{folder}/{rank}", json.dumps(card))
    return folder


def _answer(store: dist.Store, card: Card, size: int, timeout: timedelta) -> str:
    folder, start, cards = secrets.token_hex(16), time.monotonic(), {0: card}
    while missing := [rank for rank in range(size) if rank not in cards]:
        if time.monotonic() - start > timeout.total_seconds():
            raise _absent(missing, timeout)
        time.sleep(pause(start))
        for rank in missing:
            if store.check([f"{folder}/{rank}"]):
                cards[rank] = Card(*json.loads(store.get(f"{folder}/{rank}")))
            elif store.check([f"knock/{rank}"]):
                name = store.get(f"knock/{rank}").decode()
                if not store.check([name]):
                    store.set(name, folder)
    # Whoever can reach the store can read it, so the user's own secret stays out of it.
    is_given = os.environ.get("RINGFOLD_SECRET") or os.environ.get("RINGFOLD_SECRET_FILE")
    secret = None if is_given else secrets.token_hex(32)
    store.set(f"{folder}/invitation", json.dumps([_coordinator(card, cards.values()), secret]))
    return folder


def _absent(ranks: list[int], timeout: timedelta) -> ringfold.Error:
    who = f"rank {ranks[0]}" if len(ranks) == 1 else f"ranks {', '.join(map(str, ranks))}"
    error = ringfold.TimeoutError(f"{who} did not join within {timeout.total_seconds():g} s")
    error.rank = ranks[0]
    return error


def _machine() -> str:
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {Path('/proc/self/ns/net').readlink()} {os.geteuid()}"
    except OSError:
        return f"{socket.gethostname()} {os.geteuid()}"


def _route(store: dist.Store) -> list[str]:
    while isinstance(store, dist.PrefixStore):
        store = store.underlying_store  # type: ignore[attr-defined]
    if not isinstance(store, dist.TCPStore):
        return []
    found = socket.getaddrinfo(store.host, store.port, type=socket.SOCK_DGRAM)
    for family, kind, _, _, address in sorted(found, key=lambda it: it[0] != socket.AF_INET):
        try:
            with socket.socket(family, kind) as probe:
                probe.connect(address)  # This sends nothing.
                return [probe.getsockname()[0], probe.getpeername()[0]]
        except OSError:
            continue
    return []


def _coordinator(ours: Card, cards: Iterable[Card]) -> str:
    """Where rank 0 is to listen."""
    strangers = [card for card in cards if card.machine != ours.machine]
    if not strangers:
        return f"unix:ringfold-{secrets.token_hex(16)}"
    # If our way to the store is loopback, the store is here, and the others know how to reach it.
    addresses = ours.route[:1] + [card.route[1] for card in strangers if card.route]
    outer = [address for address in addresses if not ip_address(address).is_loopback]
    host = (outer or addresses or [socket.gethostname()])[0]
    if ":" in host:
        return f"[{host}]:{_free_port(socket.AF_INET6)}"
    return f"{host}:{_free_port(socket.AF_INET)}"


def _free_port(family: socket.AddressFamily) -> int:
    allowed = os.environ.get("RINGFOLD_PORTS", "")
    for port in _parse_ports(allowed) if allowed else [0]:
        try:
            with socket.create_server(("", port), family=family) as probe:
                return int(probe.getsockname()[1])
        except OSError:
            continue
    reason = f"RINGFOLD_PORTS is {allowed!r}, which holds" if allowed else "this host has"
    raise ringfold.ResourceError(f"{reason} no free port")


def _parse_ports(text: str) -> range:
    """As the engine does, which reads the variable only after the coordinator has been chosen."""
    ends = [int(it) if it.strip().isdecimal() else 0 for it in text.split("-", 1)]
    if not 0 < ends[0] <= ends[-1] <= 65535:
        forms = "a port, or a range such as 50000-50015, from 1 to 65535"
        raise ringfold.InvalidArgumentError(f"RINGFOLD_PORTS is {text!r}: expected {forms}")
    return range(ends[0], ends[-1] + 1)
