"""A model that votes, from each kind of file."""

import pickle
from pathlib import Path

import pandas as pd
import pytest
import skops.io

import rerm
from tests.voters import BOX, X, Y, svc


@pytest.mark.parametrize("model", ["svc.skops", "svc.pkl --allow-pickle", "svc.json"])
def test_certify_and_verify(shell, model):
    skops.io.dump(svc(), "svc.skops")
    Path("svc.pkl").write_bytes(pickle.dumps(svc()))
    rerm.AdditiveModel(svc()).save("svc.json")
    pd.DataFrame(X, columns=list("abcd")).assign(kind=Y).to_csv("rows.csv", index=False)
    shell.run(
        f"certify {model} rows.csv --label kind --radius 1 --p inf --rows out.csv -o proof.npz"
    )
    expected = rerm.certify_model(svc(), X, Y, BOX).to_frame()["verdict"]
    assert shell.columns("out.csv")["verdict"] == expected.tolist()
    shell.run(f"verify proof.npz --exact --model {model}")
