"""Makes a failing program smaller, one edit of its syntax tree at a time."""

import ast


def _suites(node):
    for part in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
        for name in ("body", "orelse", "finalbody"):
            if suite := getattr(part, name, None):
                yield suite


def _edits(tree):
    """Each is a node, one of its fields, and a smaller value for it. Statements come first."""
    fields = [(node, *field) for node in ast.walk(tree) for field in ast.iter_fields(node)]
    for node, name, old in fields:
        for index, item in enumerate(old if isinstance(old, list) else ()):
            if isinstance(item, ast.stmt):
                for new in ([], *_suites(item)):
                    yield node, name, old[:index] + new + old[index + 1 :] or [ast.Pass()] * (name == "body")
    for node, name, old in fields:
        if isinstance(old, ast.expr):
            yield from ((node, name, new) for new in _parts(old))
        for index, item in enumerate(old if isinstance(old, list) else ()):
            if isinstance(item, ast.expr):
                for new in ([], *([part] for part in _parts(item))):
                    yield node, name, old[:index] + new + old[index + 1 :]


def _parts(expression):
    return [part for part in ast.iter_child_nodes(expression) if isinstance(part, ast.expr)]


def _variants(source):
    tree = ast.parse(source)
    fixed = {node for each in tree.body if getattr(each, "name", "") == "calls" for node in ast.walk(each)}
    for node, name, new in list(_edits(tree)):
        if node in fixed and name != "body":  # its expressions are small already
            continue
        yield lambda node=node, name=name, new=new: _unparse_with(tree, node, name, new)


def _unparse_with(tree, node, name, new):
    old = getattr(node, name)
    setattr(node, name, new)
    try:
        return ast.unparse(tree)
    except (ValueError, IndexError):  # not a tree that any source gives
        return ""
    finally:
        setattr(node, name, old)


def shrink(source, still_fails):
    source, before = ast.unparse(ast.parse(source)), None
    while source != before:
        before, index, variants = source, 0, list(_variants(source))
        while index < len(variants):
            smaller = variants[index]()
            if 0 < len(smaller) < len(source) and still_fails(smaller):
                source, variants = smaller, list(_variants(smaller))
            else:
                index += 1
    return source
