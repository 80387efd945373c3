"""`twogate` and `python -m twogate`."""

import sys

from twogate._extras import explain_missing


def main() -> None:
    try:
        from twogate.cli import app
    except ModuleNotFoundError as error:
        sys.exit(f"Error: {explain_missing(error) or error}")
    app.main()


if __name__ == "__main__":
    main()
