"""The bytes of each stub are what an assembler makes of the source beside them."""

import platform
import re
import shutil
import subprocess

import pytest
from elftools.elf.elffile import ELFFile

from frametools.native.system import stubs
from frametools.native.system.stubs import x86_64


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("cc"), reason="needs x86-64's assembler"
)
@pytest.mark.parametrize("name", ["BELL", "GUARD", "DEPUTY"])
def test_a_listing_assembles_to_its_bytes(tmp_path, name):
    code, source = zip(
        *(line.split(None, 1) for line in getattr(x86_64, name).strip().splitlines()), strict=True
    )
    words = re.findall(r"\w+", re.search(rf"`{name}\((.*?)\)`", stubs.__doc__)[1])
    labels = [f"{word}: .quad 0" for word in [*words, "zeros"]]
    lines = [".intel_syntax noprefix", *source, f".org {stubs._WORDS_AT}", *labels, ""]
    (tmp_path / "a.s").write_text("\n".join(lines))
    subprocess.run(["cc", "-c", "a.s"], cwd=tmp_path, check=True)
    with open(tmp_path / "a.o", "rb") as file:
        assembled = ELFFile(file).get_section_by_name(".text").data()
    assert assembled.rstrip(b"\0") == bytes.fromhex("".join(code)).rstrip(b"\0")
