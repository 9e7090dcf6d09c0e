import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

import frametools
from frametools import explain
from frametools.explaining.drawing import ROW
from tests.processes import ROOT, output_of, python


def step(x, options, log):
    y = np.tanh(x) * 2
    log.append("called")
    if y.sum() > 0:
        y, log = y - 1, None
        options = {**options}
    return y if options["keep"] else -y


def solve(lower, b):
    total = 0.0
    for i in range(30):
        for j in range(i):
            b[i] -= lower[i, j] * b[j]
        total = total + b[i] if i % 2 else total - 1.0
    return total


def retraced():
    compiled = frametools.compile(step, "fused")
    compiled(np.ones(2), {"keep": True}, [])
    return explain(compiled, np.ones(2), {"keep": False}, [])


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def drawing(explanation):
    return ElementTree.fromstring(re.search("<svg.*?</svg>", explanation.to_html())[0])


def test_it_runs_the_function_once():
    log = []
    found = explain(step, np.ones(2), {"keep": True}, log=log)
    assert log == ["called"]
    assert found.result.tolist() == step(np.ones(2), {"keep": True}, []).tolist()
    assert ["np.tanh(x)" in str(graph) for graph in found.graphs] == [True, False]
    assert "x.shape == (2,)" in str(found.guards[0]) and "options['keep'] == True" in str(found.guards[1])
    (cause,) = found.breaks
    assert cause.location.lineno == step.__code__.co_firstlineno + 3 and cause.hints
    assert found.retraces == []


def test_text():
    found = retraced()
    text = str(found)
    assert text.splitlines()[1] == "3 graphs, 1 break, 1 retrace, 2 calls (1 cached), fused back end"
    assert "    if y.sum() > 0:\n       ^^^^^^^^^^^\n" in text
    for part in (
        f"Hint: {found.breaks[0].hints[0]}",
        "\n  options['keep']: True -> False\n",
        ", up to break 1, split at line 18 for threads and signal handlers\n  graph step(x: float64[2]):\n",
        "type(x) is ndarray; x.dtype == float64; x.shape == (2,)",
        "effects:\n    log.append('called')",
    ):
        assert part in text


def test_a_compiled_function_tells_of_earlier_retraces_and_the_report_stays_as_it_was():
    compiled = frametools.compile(lambda x: x + 1)
    compiled(np.ones(2)), compiled(np.ones(2, int))
    found = explain(compiled, np.ones(2))
    text = str(found)
    compiled(1), compiled.cache_clear()
    assert [retrace.reasons for retrace in found.retraces] == [["x.dtype: float64 -> int64"]]
    assert str(found) == text


def test_methods_and_a_keyword_called_fn():
    class Model:
        def plain(self, fn):
            return fn * 2

        compiled = frametools.compile(plain)

    model = Model()
    assert explain(model.plain, fn=2).result == explain(model.compiled, fn=2).result == 4
    assert Model.compiled.cache_info().misses == 1


def test_a_callee_that_breaks_is_shown():
    def outer(x):
        return step(x + 1, {"keep": True}, []) * 3

    found = explain(outer, np.ones(2))
    assert len(found.breaks) == 1 and re.search(r"Segment \d: step from line \d+, up to break 1", str(found))


def test_what_is_not_traced_says_so():
    found = explain(len, [1, 2])
    assert (found.result, found.graphs) == (2, [])
    for form in (str(found), found.to_json(), found.to_html()):
        assert "runs as plain Python" in form


def test_errors():
    with pytest.raises(TypeError, match=r"explain\(\) needs a function .* not int"):
        explain(3)
    with pytest.raises(ZeroDivisionError):
        explain(lambda n: 1 / n, 0)


def test_json_has_the_documented_keys():
    report = json.loads(retraced().to_json())
    (function,) = report["functions"]
    first, _, last = function["segments"]
    objects = {
        "report": report,
        "function": function,
        "break": function["breaks"][0],
        "retrace": function["retraces"][0],
        "segment": first,
        "step": first["graph"][0],
        "location": first["location"],
    }
    table = re.findall(r"(?m)^\| ([a-z]+) \| (`.*) \|$", (ROOT / "docs/speeding-up/explain.md").read_text())
    table = [
        row for row in table if row[0] not in ("specialised", "general")
    ]  # test_specialised.py has them.
    assert {name: list(each) for name, each in objects.items()} == {
        name: re.findall(r"\w+", keys) for name, keys in table
    }
    assert (report["version"], first["break"], last["break"]) == (1, 0, None)
    assert last["retraced_because"] == ["options['keep']: True -> False"]
    assert function["breaks"][0]["location"]["source"] == "if y.sum() > 0:"
    module = {}
    exec(first["python"], module)
    assert module["step"](np.zeros(2))[0].tolist() == [0, 0]


def test_steps_are_the_listing_and_read_only_what_was_set():
    found = explain(solve, np.eye(30), np.ones(30))

    def flatten(steps):
        return [each for step in steps for each in (step, *flatten(step["body"]))]

    steps = flatten(json.loads(found.to_json())["functions"][0]["segments"][0]["graph"])
    listing = [line.partition("#")[0].strip() for line in str(found.graphs[0]).splitlines()[1:]]
    assert [step["code"] for step in steps if step["kind"] != "input"] == listing
    assert len({step["kind"] for step in steps}) == 8
    known = set()
    for each in steps:
        assert known.issuperset(each["reads"])
        known.update(each["sets"])


def test_regions_are_drawn_around_their_steps():
    svg = drawing(explain(solve, np.eye(30), np.ones(30)))
    labels = [node.findtext("title") for node in svg.findall("g")]
    boxes = svg.findall("rect")
    spans = [(int(box.get("y")) // ROW, (int(box.get("height")) + 2) // ROW) for box in boxes]
    outer, inner, then, otherwise = (labels[first : first + count] for first, count in spans)
    assert [each[0].split()[0] for each in (outer, inner, then, otherwise)] == ["for", "for", "if", "else:"]
    assert inner[-1].startswith("b[i] = ") and {*inner, *then, *otherwise} < set(outer)
    assert "total is carried to the next pass" in [path.findtext("title") for path in svg.findall("path")]


def test_lines_reach_each_use_and_never_share_a_stretch():
    found = explain(lambda x, y: (x + y) * (x - y) + x, np.ones(2), np.zeros(2))
    svg, stretches = drawing(found), set()
    steps = json.loads(found.to_json())["functions"][0]["segments"][0]["graph"]
    paths = {path.findtext("title"): path.get("d") for path in svg.findall("path")}
    for each, dot in zip(steps, svg.iter("circle"), strict=True):
        for name in each["reads"] + each["sets"]:
            assert re.search(rf" {dot.get('cy')}H{dot.get('cx')}\b(?!\d)", paths[name].replace("M", " M"))
    for path in paths.values():
        x, top, bottom = map(int, re.match(r"M(\d+) (\d+)V(\d+)", path).groups())
        stretch = {(x, y) for y in range(top, bottom)}
        assert stretch and not stretch & stretches
        stretches |= stretch


def test_each_row_stands_beside_its_expression():
    html = explain(lambda x: np.tanh(x) * 2, np.ones(2)).to_html()
    rows = re.search('<div class="lines">(.*?)</div><svg', html)[1].split("</div>")[:-1]
    assert [re.findall("<mark>(.*)</mark>", row) for row in rows] == [
        [],
        ["np.tanh(x)"],
        ["np.tanh(x) * 2"],
        [],
    ]
    assert f"height: {ROW}px" in html


def test_a_large_graph_stays_usable():
    def wide(xs):
        return [np.exp(x) for x in [x * 2 + 1 for x in xs]]

    found = explain(wide, [np.ones(1) for _ in range(200)])
    svg = drawing(found)
    assert len(svg.findall("g")) == 500 and int(re.match(r"width:(\d+)", svg.get("style"))[1]) < 900
    text = Page(found.to_html()).text
    assert "301 more steps" in text and str(found.graphs[0]) in text
    assert len(str(found).splitlines()) < 260 and "402 more, which" in str(found)


def test_text_stays_text():
    odd = '</pre></style><script>"&\x1b[2J\u202e'

    def function(table):
        y = table[odd] + len("<img src=x>")
        return y.sum() > 0 and y.astype([(odd, float)])

    function.__qualname__ = odd
    found = explain(function, {odd: np.ones(2)})
    for html in (found.to_html(), found._repr_html_()):
        page = Page(html)
        assert not {"script", "img", "link"} & {tag for tag, _ in page.tags}
        assert "<script>" in page.text and "<img src=x>" in page.text and "\x1b" not in html
    assert str(found).replace("\n", "").isprintable()
    assert json.loads(found.to_json())["functions"][0]["name"] == odd


def test_secrets_are_masked():
    compiled = frametools.compile(lambda settings: settings["password"].upper())
    compiled({"password": "hunter" + "2"})
    found = explain(compiled, {"password": "hunter" + "3"})
    for form in (str(found), found.to_json(), found.to_html()):
        assert "masked" in form and not re.search("hunter[23]", form)
    assert "hunter3" in found.retraces[0].reasons[0]


def test_the_notebook_form_styles_only_itself():
    html = retraced()._repr_html_()
    assert html.startswith('<div class="frametools"><style>') and "<body" not in html
    (style,) = re.findall("(?s)<style>(.*?)</style>", html)
    assert not re.search(r":root|\bbody\b", style)
    for _ in range(2):
        style = re.sub(r"(?s)(?<=.)(?<!^\.frametools )\{[^{}]*\}", "", style)
    assert style.startswith(".frametools {") and style.count("}") == 1 and style.endswith("}")


def test_a_function_without_source():
    found = explain(eval("lambda x: x + 1"), np.ones(1))
    assert "source is not available" in found.to_html() and "t = x + 1" in str(found)


def test_other_reports_do_not_load_the_tracer():
    program = "import sys, frametools.commands; print('frametools.tracer' in sys.modules)"
    assert output_of("-c", program) == "False\n"


PROGRAM = """\
import atexit, os, sys, threading, frametools

@frametools.compile
def pick(flag):
    return 1 if flag else 2

@frametools.compile
def unused():
    pass

print(pick(True), sys.argv[1:])
threading.Thread(target=lambda: threading.main_thread().join() or pick(False)).start()
"""


@pytest.fixture
def command(tmp_path):
    def command(source, *arguments, **options):
        (tmp_path / "program.py").write_text(source)
        return python("-m", "frametools", "explain", *arguments, cwd=tmp_path, **options)

    return command


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["", "sys.exit(3)", "pick(1 / 0)", "raise KeyboardInterrupt"])
def test_the_command_reports_however_the_script_ends(command, tmp_path, ending):
    done = command(PROGRAM + ending, "program.py", "--format", "x")
    plain = python("program.py", "--format", "x", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (plain.returncode, plain.stdout)
    assert done.stderr.startswith(plain.stderr + "=== pick (")
    assert "flag: True -> False" in done.stderr
    assert re.search(r"=== unused .*\nIt was never called", done.stderr)


def test_the_command_writes_files_and_runs_modules(command, tmp_path):
    done = command(PROGRAM + "os.chdir('/')", "--output", "out.html", "-m", "program")
    assert (done.returncode, done.stderr) == (0, "")
    page = Page((tmp_path / "out.html").read_text())
    links = [attributes["href"] for tag, attributes in page.tags if tag == "a"]
    assert len(links) == 2 and links == [f"#{each['id']}" for _, each in page.tags if "id" in each]


def test_only_the_parent_process_reports(command):
    source = "import os, frametools\nframetools.compile(lambda: 1)()\nif os.fork(): os.wait()"
    (function,) = json.loads(command(source, "--format", "json", "program.py").stderr)["functions"]
    assert function["name"] == "<lambda>"


def test_the_command_with_nothing_to_explain(command):
    assert command("", "program.py").stderr.startswith("No function was compiled.")
    done = command("", "missing.py")
    assert done.returncode == 2 and len(done.stderr.splitlines()) == 1 and "can't open file" in done.stderr
