import sys

from omnistage.main import main

sys.exit(main())
