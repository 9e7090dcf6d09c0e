from tests.processes import ROOT, output_of


def test_read_a_frame():
    assert output_of(ROOT / "examples/read_a_frame.py").splitlines() == [
        "paused: {'readings': [3, 5, 10, 2], 'total': 8, 'count': 2, 'reading': 5}",
        "at item 2 of 4",
        "unit_price crashed with {'order': (12, 0), 'cost': 12, 'quantity': 0}",
    ]


def test_c_call_arguments():
    lines = output_of(ROOT / "examples/c_call_arguments.py").splitlines()
    assert len(lines) == 7 and lines[0] == "the last of these calls failed:"
    assert lines[-3:] == [
        "line 10: compress(b'pong', level=9)",
        "line 11: len(b'pong')",
        "line 11: pack('>BH', 300, 4)",
    ]
