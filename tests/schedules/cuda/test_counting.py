"""Medians, distinct values, histograms and strided reads, on the GPU."""

import torch

from tests.schedules.cuda.test_converters import check

CASES = {
    "median by digits": lambda x, n: x.median(),
    "median by comparing": lambda x, n: x.nanmedian(1)[1],
    "kthvalue": lambda x, n: n.kthvalue(7, 0)[0],
    "unique": lambda x, n: torch.cat(n.unique(return_inverse=True, return_counts=True)),
    "unique rows": lambda x, n: n.view(-1, 2).unique(dim=0),
    "unique_consecutive": lambda x, n: n.unique_consecutive(),
    "histc": lambda x, n: torch.cat([x.histc(7), x.histc(5, -1, 1.5)]),
    "bincount": lambda x, n: n.bincount(x[:, 0], 9) + n.bincount(minlength=9),
    "as_strided": lambda x, n: x[1:].T.as_strided((4, 3), (5, 2)),
}


def test_matches_pytorch(gpu, tmp_path):
    check(gpu, tmp_path, CASES, (torch.randn(30, 9), torch.randint(4, (30,))))
