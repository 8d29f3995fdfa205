import sys

from benchmarks import tables
from benchmarks.media import conversion


def main() -> None:
    rows = tables.show(conversion.__doc__, conversion.measure())
    tables.save("media", {"conversion": rows})
    if missed := [row["input"] for row in rows if not row["meets the goal"]]:
        sys.exit(f"The goal was missed for: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
