"""No form of an explanation shows a secret."""

import json
import runpy

import numpy as np
import pytest

import frametools
from tests.processes import python

SECRET = "".join(reversed("elttek24mulp"))
LONG = "-".join(["a" * 20, SECRET])

# Each defines `f(x, given)`. The global HIDDEN has the secret, under a name that says nothing.
PROGRAMS = {
    "a global": "API_KEY = HIDDEN\ndef f(x, given): return x * 2, given + ':' + API_KEY",
    "a long global": "API_KEY = LONG\ndef f(x, given): return x * 2, API_KEY.encode()",
    "a part": "TOKEN = LONG\ndef f(x, given): return x * 2, TOKEN[-12:], TOKEN.upper()",
    "a key": "S = {'auth': {'a': HIDDEN}}\ndef f(x, given): return x * 2, S['auth']['a'] + given",
    "a pair": "H = ('Cookie', HIDDEN)\ndef f(x, given): return x * 2, H, H[1] + given + H[0]",
    "a record": "R = {'key': 'DB_PW', 'val': HIDDEN}\ndef f(x, given): return x * 2, R['key'] + R['val']",
    "a form": "U = f'postgres://application:{HIDDEN}@d'\ndef f(x, given): return x * 2, U + given",
    "the environment": "import os\nW = os.environ['SHOP_TOKEN'][:]\ndef f(x, given): return x * 2, W + given",
    "an effect": "TOKEN, log = HIDDEN, []\ndef f(x, given):\n    log.append('a' + TOKEN)\n    return x * 2",
    "a break's line": "def f(x, given):\n    {1: dict(password='§')}[int(x[0])]\n    return x * 2",
    "a step's line": "def f(x, given):\n    return x * len(dict(password=\n'§'))",
    "a line that never runs": "def f(x, given):\n    if not given:\n        token = '§'\n    return x * 2",
    "a callee's default": "def g(password='§'): return password\ndef f(x, given): return x * 2, g() + given",
    "a message": "TOKEN = HIDDEN\ndef f(x, given):\n    assert x[0], 'no ' + TOKEN\n    return x * 2",
}


def forms(found, **options):
    return found.to_text(**options), found.to_json(**options), found.to_html(**options)


def loaded(folder, source):
    (path := folder / "program.py").write_text(source.replace("§", SECRET))
    return runpy.run_path(str(path), {"HIDDEN": SECRET, "LONG": LONG})["f"]


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_secret_is_shown_only_if_asked_for(tmp_path, monkeypatch, name):
    if name == "the environment":
        monkeypatch.setenv("SHOP_TOKEN", SECRET)
    compiled = frametools.compile(loaded(tmp_path, PROGRAMS[name]), "eager")
    compiled(np.ones(3), "ann")
    found = frametools.explain(compiled, np.ones(3), "bob")
    for form in *forms(found), str(found), found._repr_html_():
        assert SECRET[:6] not in form.lower() and SECRET[-6:] not in form.lower()
    assert any(SECRET in form for form in forms(found, mask=False))


def test_the_rest_is_as_it_was(tmp_path):
    source = "def f(x, token, sort_key):\n    return x * 2, token + '!', sort_key + '!'"
    compiled = frametools.compile(loaded(tmp_path, source), "eager")
    compiled(np.ones(3), SECRET, "name")
    found = frametools.explain(compiled, np.ones(3), LONG, "age")
    (function,) = json.loads(found.to_json())["functions"]
    assert "token: '<masked>' -> '<masked>'" in function["retraces"][0]["reasons"]
    assert {"token == '<masked>'", "sort_key == 'name'"} <= {*function["segments"][0]["guards"]}
    compile(function["segments"][0]["python"], "graph", "exec")


def test_a_keyword_named_mask_is_the_functions():
    assert frametools.explain(lambda mask: mask, mask=False).result is False


@pytest.mark.parametrize("options", [[], ["--show-secrets"]])
def test_the_command(tmp_path, options):
    source = f"import frametools\nframetools.compile(lambda token: token + 'a', 'eager')('{SECRET}')"
    (path := tmp_path / "program.py").write_text(source)
    python("-m", "frametools", "explain", *options, "--output", output := tmp_path / "a.html", path)
    assert (SECRET in output.read_text()) == bool(options) and output.stat().st_mode & 0o077 == 0
