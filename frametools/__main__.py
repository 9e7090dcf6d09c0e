import os
import sys

if __name__ == "__main__":
    if not sys.flags.safe_path:
        # As for the installed command: a `json.py` in the current folder must not replace ours.
        sys.path[0] = os.path.dirname(sys.executable)

    from frametools.commands import main

    sys.exit(main())
