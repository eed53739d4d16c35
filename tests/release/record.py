"""Record the checked-out rerm as a release: `python -m tests.release.record NAME`.

The files go in `samples/NAME`, and every later version is tested against them.
"""

import json
import pickle
import sys
import tempfile
from pathlib import Path

import joblib

from tests.release.objects import build, flags, observe, signatures


def record(target, scratch):
    objects = build(scratch)
    pickles = {name: pickle.dumps(value) for name, value in objects.items()}
    seen = {name: observe(name, pickle.loads(data), scratch) for name, data in pickles.items()}
    target.mkdir(parents=True)
    joblib.dump({"pickles": pickles, "seen": seen}, target / "pickles.joblib", compress=9)
    joblib.dump(objects, target / "objects.joblib", compress=9)
    oldest = {name: pickle.dumps(value, protocol=0) for name, value in objects.items()}
    joblib.dump(oldest, target / "protocol-0.joblib", compress=9)
    interface = {"signatures": signatures(), "flags": flags()}
    (target / "interface.json").write_text(json.dumps(interface, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(Path(__file__).parent / "samples" / sys.argv[1], Path(folder))
