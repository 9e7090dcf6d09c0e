"""Which Python function is being called, and what each of its parameters gets."""

from __future__ import annotations

import inspect
import types
from collections.abc import Sequence
from typing import Any

from frametools.machine.rules.objects import calling, places, tables
from frametools.machine.rules.objects.references import length_of, tuple_item
from frametools.machine.values import Unsupported
from frametools.native.layouts import objects
from frametools.specialiser import holding, prelude
from frametools.specialiser.assumptions import is_settled
from frametools.specialiser.items import (
    UNKNOWN,
    Hold,
    Item,
    Ref,
    VirtualKind,
    constant_of,
)
from frametools.specialiser.narrowing import choose, seen
from frametools.specialiser.operations import access
from frametools.specialiser.profiles import Profile
from frametools.specialiser.writer import PathWriter

_PRELUDE_PROFILES: dict[types.CodeType, Profile] = {}


def profile_for(w: PathWriter, code: types.CodeType) -> Profile:
    if code.co_filename == prelude.__file__:
        scopes = vars(prelude), vars(prelude)["__builtins__"]
        return _PRELUDE_PROFILES.get(code) or _PRELUDE_PROFILES.setdefault(code, Profile(code, scopes, None))
    profile = w.experience.profiles.get(id(code))
    if profile is None or not profile.reached:
        raise Unsupported(f"{code.co_qualname} is a library's, looks at frames, or hasn't been seen to run")
    return profile


def identify(w: PathWriter, function: Any) -> tuple[Profile, Item]:
    """The function's profile, and the function. A compiled one gives way to its original."""
    b = w.b
    if (body := holding.body_of(w, function, VirtualKind.FUNCTION)) is not None:
        return body.detail, function
    if function.constant is not UNKNOWN:
        original = w.experience.original_of(function.constant)
        profile = profile_for(w, original.__code__)
        if original.__globals__ is not profile.globals:
            raise Unsupported("its code has been seen with other globals")
        if not profile.is_prelude:
            w.assumptions.field(original, objects.FUNCTION_CODE, lambda each: each.__code__)
            w.rely_on_facts()
        return profile, w.constant(original)
    if (key := ("profile", function.address)) in w.state.known:  # Choosing again would fork again.
        return w.state.known[key], function
    codes = [
        *dict.fromkeys(each.detail for each in seen(w, function) if isinstance(each.detail, types.CodeType))
    ]
    found = b.read(function.address, objects.FUNCTION_CODE, "item")
    profile = profile_for(w, choose(w, key, codes, lambda code: b.eq(found, w.assumptions.keep(code))))
    w.require(b.eq(b.read(function.address, objects.FUNCTION_GLOBALS, "globals"), id(profile.globals)))
    w.state.known[key] = profile
    return profile, function


def _default(w: PathWriter, function: Any, name: str, from_end: int) -> Item:
    """For a parameter that is so many from the last positional one, or with zero, for a keyword-only one."""
    b, known = w.b, constant_of(function)
    if not isinstance(function, Ref):  # A virtual function has no defaults.
        raise Unsupported("an argument is missing")
    if known is UNKNOWN and not from_end:
        raise Unsupported("it needs a keyword's default of a function that isn't known")
    if from_end and (known is UNKNOWN or not is_settled(known.__defaults__)):
        defaults = access.load(w, places.field_place, function.address, objects.FUNCTION_DEFAULTS).address
        index = b.sub(length_of(b, defaults), from_end)
        w.require(b.le(0, index))
        return Ref(tuple_item(b, defaults, index), Hold.HEAP)
    if known.__code__.co_filename == prelude.__file__:
        return w.constant(known.__defaults__[-from_end])
    if from_end:
        values = w.assumptions.field(known, objects.FUNCTION_DEFAULTS, lambda each: each.__defaults__) or ()
        if len(values) >= from_end:
            return w.constant(values[-from_end])
    else:
        values = w.assumptions.field(
            known, objects.FUNCTION_KEYWORD_DEFAULTS, lambda each: each.__kwdefaults__
        )
        if name in (values or ()):
            return access.load(w, tables.dict_place("o"), id(values), w.assumptions.keep(name))
    raise Unsupported("an argument is missing")


def bind(
    w: PathWriter, code: types.CodeType, function: Any, args: Sequence[Any], names: Sequence[str]
) -> list[Any]:
    count, named = code.co_argcount, code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    positional = args[: len(args) - len(names)]
    slots = [*positional[:count], *[None] * (len(named) - len(positional[:count]))]
    has_star = code.co_flags & inspect.CO_VARARGS
    if len(positional) > count and not has_star:
        raise Unsupported("it takes fewer arguments")
    for name, item in zip(names, args[len(positional) :], strict=True):
        if name not in named[code.co_posonlyargcount :] or slots[named.index(name)] is not None:
            raise Unsupported("a keyword names no parameter that is left")
        slots[named.index(name)] = item
    slots = [
        item or _default(w, function, named[index], max(count - index, 0)) for index, item in enumerate(slots)
    ]
    if has_star:
        slots.append(holding.virtual(w, VirtualKind.TUPLE, positional[count:]))
    if code.co_flags & inspect.CO_VARKEYWORDS:
        w.require_made(made := calling.make_table(w.b, w.run, holding.hand_over(w, []), 1))
        slots.append(holding.temporary(w, made, dict))
    return slots


def closure_of(w: PathWriter, profile: Profile, function: Any) -> Any:
    if not profile.code.co_freevars:
        return None
    if (body := holding.body_of(w, function)) is not None:
        return holding.lent(body.fields[0])
    if function.constant is not UNKNOWN:
        return w.constant(function.constant.__closure__)
    return Ref(w.b.read(function.address, objects.FUNCTION_CLOSURE, "closure"), Hold.HEAP)
