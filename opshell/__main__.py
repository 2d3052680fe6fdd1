import contextlib
import os
import sys

if __name__ == "__main__":
    # `python -m` puts the working directory first, where a stray yaml.py would be run in place of the real one.
    with contextlib.suppress(FileNotFoundError):  # the working directory was deleted
        if not getattr(sys.flags, "safe_path", False) and sys.path[0] == os.getcwd():
            del sys.path[0]

    from opshell.cli import main

    sys.exit(main())
