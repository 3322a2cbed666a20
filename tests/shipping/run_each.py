"""`topi-ext run` for each file named, on the .npz of its name; one line says how each went."""

import io
import sys
from contextlib import redirect_stderr, redirect_stdout

from relay_frontend.cli import main

if __name__ == "__main__":
    for path in sys.argv[1:]:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as errors:
            status = main(["run", path, "--inputs", f"{path}.npz", "--outputs", f"{path}.out.npz"])
        print(errors.getvalue().strip() if status else "ran")
