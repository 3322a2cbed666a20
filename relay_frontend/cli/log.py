"""Show tuning logs, merge them, or cut them down to their best records."""

import argparse
from pathlib import Path

from schedules.host import destinations

EXAMPLE = "  topi-ext log monday.jsonl tuesday.jsonl --best -o best.jsonl"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("logs", type=Path, nargs="+", metavar="LOG")
    parser.add_argument(
        "--best",
        action="store_true",
        help="only each kernel's winner, or all its latest verdicts if the logs may spell its "
        "options in two ways",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="LOG",
        help="add the records to this log; with --best, one that is an input is cut down",
    )


def main(arguments: argparse.Namespace) -> int:
    from schedules.records import log_file
    from schedules.records.record import decisive, grouped
    from schedules.tuning.report import Report

    destinations.check([(arguments.output, None)])
    lines = {
        line.record.to_json(): line for path in arguments.logs for line in log_file.read_lines(path)
    }
    records = [line.record for line in lines.values()]
    if arguments.best:
        records = decisive(records)
    if arguments.output:
        chosen = [lines.pop(record.to_json()) for record in records]
        count = log_file.merge(arguments.output, chosen, [line.record for line in lines.values()])
        others = f", which keeps {count - len(chosen)} of its own" if count > len(chosen) else ""
        print(f"wrote {len(chosen)} records to {arguments.output}{others}")
        return 0
    for target, threads in sorted({(r.key.target, r.key.threads) for r in records}):
        groups = grouped(r for r in records if (r.key.target, r.key.threads) == (target, threads))
        print(f"{target}, {threads} threads\n{Report.of_log(groups)}\n")
    print(f"{len(records)} records")
    return 0
