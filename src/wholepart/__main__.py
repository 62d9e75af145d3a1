"""``python -m wholepart``."""

from wholepart.cli import main

raise SystemExit(main())
