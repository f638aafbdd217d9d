import sys

from symplateau.cli import main

sys.exit(main())
