import sys

from capsjax.cli.main import main

sys.exit(main())
