"""`python -m omnistage`, which is the same as the `omnistage` command."""

import sys

from omnistage.main import main

sys.exit(main())
