"""`python -m daft_mcap.cli`, for where the script is not on the path."""

from daft_mcap.cli import main

raise SystemExit(main())
