import sys

from capsjax.cli.main import main

sys.exit(main(["train", *sys.argv[1:]]))
