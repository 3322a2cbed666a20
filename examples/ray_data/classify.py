"""Classifies a folder of photographs with Ray Data, and writes each one's best class as CSV.

    pip install 'ray[data]'
    python examples/ray_data/classify.py resnet18.tvm photographs/ results/

It starts a Ray of its own. On a cluster, call `ray.init` and then `classified`, with paths that
every node can read. A model for several CPUs lets each node pick its own code.
"""

import argparse
import contextlib
import io
import os
import site
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import relay_frontend as relay

EXTENSIONS = ["jpg", "jpeg", "png"]
OBJECT_STORE_BYTES = 100 << 20  # photographs pass through it still compressed
READING_CPUS = 0.25  # what each task that reads or writes asks for, since it mostly waits
CLASSIFYING_CPUS = 0.75  # so that every core has room for such a task too


class Classifier:
    """One in each worker, on one thread. A node's workers share the mapped weights."""

    def __init__(self, path):
        self.model = relay.load(path, threads=1, mmap=True)
        self.model.preprocess(Image.new("RGB", (1, 1)))  # raises if it has no preprocessing

    def __call__(self, row):
        (scores,) = self.model(self.model.preprocess(io.BytesIO(row["bytes"])))
        best = int(np.argmax(scores))
        label = self.model.labels[best] if self.model.labels else ""
        return {"path": row["path"], "class": best, "score": float(scores[best]), "label": label}


def classified(model, folder, workers):
    """A Ray dataset with a row for each photograph."""
    import ray.data

    files = ray.data.read_binary_files(
        folder, include_paths=True, file_extensions=EXTENSIONS, num_cpus=READING_CPUS
    )
    return files.map(
        Classifier,
        fn_constructor_args=[model],
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_cpus=CLASSIFYING_CPUS,
    )


@contextlib.contextmanager
def local_ray(cpus):
    """A Ray that listens only on loopback, and connects to nothing else. Import Ray after this."""
    with tempfile.TemporaryDirectory(prefix="ray") as home:
        # Without this file Ray asks the clouds' metadata servers where it is, statistics or not.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        os.environ.update(
            PYTHONUSERBASE=site.getuserbase(),  # so that workers still find `pip install --user`'s
            HOME=home,
            RAY_USAGE_STATS_ENABLED="0",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # on Linux too, this means loopback alone
        )
        import ray

        ray.init(
            address="local",
            num_cpus=cpus,
            resources={"TPU": 0},  # it would ask a metadata server about any that it found
            include_dashboard=False,
            object_store_memory=OBJECT_STORE_BYTES,
            _temp_dir=home,
        )
        try:
            yield
        finally:
            ray.shutdown()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=os.path.abspath, help="a compiled classifier")
    parser.add_argument("photographs", type=os.path.abspath, help="a folder of them")
    parser.add_argument("results", type=os.path.abspath, help="the folder for the CSV files")
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    Classifier(arguments.model)  # a bad file fails here, and not in every worker
    with local_ray(arguments.workers):
        rows = classified(arguments.model, arguments.photographs, arguments.workers)
        rows.write_csv(arguments.results, ray_remote_args={"num_cpus": READING_CPUS})


if __name__ == "__main__":
    main()
