"""Run archflags._routes.cmake from the folder given as the first argument."""

import sys

if __name__ == "__main__":
    sys.path.append(sys.argv.pop(1))
    from archflags._routes.cmake import main

    sys.exit(main())
