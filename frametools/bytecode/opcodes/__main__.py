"""Writes the running interpreter's tables into this folder."""

import json
import sys

from frametools.bytecode.opcodes import host_opcodes, path_of

if __name__ == "__main__":
    rows = [f"{json.dumps(key)}: {json.dumps(table)}" for key, table in host_opcodes()._asdict().items()]
    with open(path_of(sys.version_info[:2]), "w", encoding="ascii") as file:
        file.write("{\n" + ",\n".join(rows) + "\n}\n")
