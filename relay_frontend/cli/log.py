"""Show tuning logs, merge them, or cut them down to their best records."""

import argparse
from pathlib import Path

from schedules.atomic_write import atomic_write

EXAMPLE = "  topi-ext log monday.jsonl tuesday.jsonl --best -o best.jsonl"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("logs", type=Path, nargs="+", metavar="LOG")
    parser.add_argument("--best", action="store_true", help="only the records that builds apply")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="LOG", help="write the records; it may be an input"
    )


def main(arguments: argparse.Namespace) -> int:
    from schedules.tuning import log_file
    from schedules.tuning.records import grouped, winners
    from schedules.tuning.report import Report

    distinct = {r.to_json(): r for path in arguments.logs for r in log_file.read(path)}
    records = list(distinct.values())
    if arguments.best:
        records = list(winners(records).values())
    if arguments.output:
        log_file.check_replaceable(arguments.output)
        with atomic_write(arguments.output) as file:
            file.writelines(f"{record.to_json()}\n".encode() for record in records)
        print(f"wrote {len(records)} records to {arguments.output}")
        return 0
    for target, threads in sorted({(r.key.target, r.key.threads) for r in records}):
        groups = grouped(r for r in records if (r.key.target, r.key.threads) == (target, threads))
        print(f"{target}, {threads} threads\n{Report.of_log(groups)}\n")
    print(f"{len(records)} records")
    return 0
