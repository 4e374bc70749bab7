"""Run archflags._routes.cmake from the folder given as the first argument."""

import os
import sys

if __name__ == "__main__":
    sys.path.append(sys.argv.pop(1))
    sys.dont_write_bytecode = bool(os.environ.get("PYTHONDONTWRITEBYTECODE"))  # which -I ignores
    from archflags._routes.cmake import main

    sys.exit(main())
