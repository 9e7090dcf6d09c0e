"""What `id` gives, and dicts that are keyed by it."""

from __future__ import annotations

import operator
from typing import Any

from typing_extensions import override

from frametools.trackers.core import Args, BreakKind, Codegen, Kwargs, Tracker, Tx, operations, unsupported


class AddressTracker(Tracker):
    """What `id` returns. It can be compared with another, and passed on; the number itself isn't known."""

    def __init__(self, of: Tracker) -> None:
        super().__init__()
        self.of = of

    @override
    def python_type(self) -> type:
        return int

    @override
    def intercept(self, tx: Tx, function: Any, args: Args, kwargs: Kwargs) -> Tracker:
        owners = [arg.of for arg in args if isinstance(arg, AddressTracker)]
        if function not in (operator.eq, operator.ne) or len(owners) != 2:
            self.shadow(tx)
        return tx.constant(operations.is_identical(tx, *owners) == (function is operator.eq))

    @override
    def shadow(self, tx: Tx) -> Any:
        raise unsupported(BreakKind.ADDRESS_DEPENDENT, "id()")

    @override
    def reconstruct(self, codegen: Codegen) -> str:
        return f"id({codegen.expression(self.of)})"


def call_by_address(tx: Tx, entries: dict[Tracker, Tracker], name: str, args: Args) -> Tracker:
    """Calls a method of a dict whose keys are ids, such as the memo of `deepcopy`.

    The numbers aren't known, so `entries` is keyed by the trackers of the objects themselves.
    """
    address = args[0]
    assert isinstance(address, AddressTracker)
    tx.budget.spend(len(entries) // 8)
    key = next((each for each in entries if operations.is_identical(tx, each, address.of)), address.of)
    match name, len(args):
        case "__setitem__", 2:
            entries[key] = args[1]
            return tx.constant(None)
        case "__contains__", 1:
            return tx.constant(key in entries)
        case "get", 1 | 2:
            return entries.get(key) or (args[1] if len(args) == 2 else tx.constant(None))
        case "__getitem__", 1 if key in entries:
            return entries[key]
        case "__getitem__", 1:
            raised = tx.error(KeyError)
            raised.tracker.conceal()
            raise raised
    raise unsupported(BreakKind.ADDRESS_DEPENDENT, f"dict.{name}() with an id() as its key")
