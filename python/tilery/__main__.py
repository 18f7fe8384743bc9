import sys

from tilery._tools.cli.main import main

sys.exit(main())
