"""Run PyTorch's operator samples through the compiler: `python -m tests.opinfo [NAME...]`."""

import argparse
import fnmatch
import json
import logging
import multiprocessing
import signal
import sys
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from tqdm import tqdm

from tests.opinfo.judging import OUTCOMES, Verdict, judge
from tests.opinfo.samples import operators, samples_of

_FAILURES = ("wrong", "crashed")
_PATIENCE = 300  # seconds for one operator, after which it counts as crashed


def main():
    options = _parser().parse_args()
    warnings.simplefilter("ignore")
    logging.disable()
    names = [n for n in operators() if any(fnmatch.fnmatchcase(n, p) for p in options.names)]
    if not names:
        sys.exit(f"no operator is named {' or '.join(options.names)}")
    saved = json.loads(options.results.read_text()) if options.results.exists() else {}
    results = {name: [Verdict(*v) for v in verdicts] for name, verdicts in saved.items()}

    def is_due(name):
        is_known = options.resume is not None and name in results
        return not is_known or any(
            v.outcome in (*_FAILURES, *options.resume) for v in results[name]
        )

    worker = _Worker(options.depth, options.seed)
    options.results.parent.mkdir(parents=True, exist_ok=True)
    for name in tqdm(list(filter(is_due, names)), disable=None):
        results[name] = worker.judge(name)
        options.results.write_text(json.dumps(results))
    _report({name: results[name] for name in names})
    return any(v.outcome in _FAILURES for name in names for v in results[name])


def _parser():
    parser = argparse.ArgumentParser(prog="python -m tests.opinfo", description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"], help="such as add, or 'nn.*.pad*'")
    parser.add_argument("--depth", type=int, default=1, help="multiplies the number of samples")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--results", type=Path, default=Path("build/opinfo.json"))
    parser.add_argument(
        "--resume",
        nargs="*",
        choices=OUTCOMES,
        help="run only the operators that have no results, failed, or had one of these outcomes",
    )
    return parser


class _Worker:
    """A process that is replaced when a kernel kills it."""

    def __init__(self, depth, seed):
        self._choice, self._pool = (depth, seed), None

    def judge(self, name):
        if (verdicts := self._run(name, slice(None))) is not None:
            return verdicts
        return [
            verdict
            for i, (sample, _) in enumerate(samples_of(name, *self._choice))
            for verdict in self._run(name, slice(i, i + 1))
            or [Verdict("crashed", str(sample), "the process died or hung")]
        ]

    def _run(self, name, part):
        self._pool = self._pool or ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        try:
            return self._pool.submit(_judge_in_time, name, self._choice, part).result()
        except BrokenProcessPool:
            self._pool = None
            return None


def _judge_in_time(name, choice, part):
    signal.alarm(_PATIENCE)
    verdicts = judge(samples_of(name, *choice)[part])
    signal.alarm(0)
    return verdicts


def _report(results):
    def row(name, counts):
        print(f"{name:<48}" + "".join(f"{counts[outcome] or '.':>11}" for outcome in OUTCOMES))

    counts = {name: Counter(v.outcome for v in verdicts) for name, verdicts in results.items()}
    accepted = {name: c for name, c in counts.items() if c["right"] + c["wrong"] + c["crashed"]}
    others = {name: c for name, c in counts.items() if name not in accepted}
    row("operator", {outcome: outcome for outcome in OUTCOMES})
    for name, count in accepted.items():
        row(name, count)
    row(f"{len(accepted)} accepted operators", sum(accepted.values(), Counter()))
    row(f"{len(others)} others", sum(others.values(), Counter()))
    for name, verdicts in results.items():
        for verdict in verdicts:
            if verdict.outcome in _FAILURES:
                print(f"{verdict.outcome}: {name}, {verdict.sample}\n    {verdict.detail}")


if __name__ == "__main__":
    sys.exit(main())
