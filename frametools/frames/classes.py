"""Looks at an object's class without running the code of the class or its metaclass."""

_mro, _namespace = vars(type)["__mro__"].__get__, vars(type)["__dict__"].__get__
_name, _flags = vars(type)["__name__"].__get__, vars(type)["__flags__"].__get__
_IMMUTABLE = 1 << 8


def class_name(instance: object) -> str:
    return str.__str__(_name(type(instance)))


def has_builtin_class(instance: object) -> bool:
    return bool(_flags(type(instance)) & _IMMUTABLE)


def special_method(instance: object, name: str) -> object:
    """What the interpreter would find for a special method, unbound, or None."""
    for base in _mro(type(instance)):
        if name in (namespace := _namespace(base)):
            return namespace[name]
    return None
