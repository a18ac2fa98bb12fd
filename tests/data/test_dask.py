import os

import dask.array as da
import joblib
import numpy as np
import pandas as pd
import pytest
from dask.distributed import Client, LocalCluster
from support import KEYS, counts, markers, run

import ntsc


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as connected:
        yield connected


def on_workers(adata, die_once=None):
    """Put the matrix on Dask, in blocks that refuse to be computed in this process."""
    here = os.getpid()

    def guarded(block, block_id=None):
        assert os.getpid() != here
        if die_once and block_id[0] == 2 and not die_once.exists():
            die_once.touch()
            os._exit(1)
        return block

    x = da.from_array(adata.X, chunks=(230, -1), asarray=False)
    adata.X = x.map_blocks(guarded, meta=x._meta)
    return adata


@pytest.mark.parametrize("make", [counts, markers])
def test_workers_give_the_local_result(client, make):
    np.testing.assert_array_equal(run(on_workers(make())), run(make()))


def test_folds_spread_over_the_cluster(client):
    options = {"methods": ["ntnet", "no_change"], "metrics": "mmd", "query": ["type0", "type1"]}
    with joblib.parallel_config(backend="dask"):
        spread = ntsc.tl.evaluate(counts(), *KEYS, n_jobs=-1, **options)
    pd.testing.assert_frame_equal(spread, ntsc.tl.evaluate(counts(), *KEYS, **options), check_exact=True)


def test_a_worker_lost_midway_changes_nothing(client, tmp_path):
    np.testing.assert_array_equal(run(on_workers(counts(), die_once=tmp_path / "died")), run(counts()))
    assert (tmp_path / "died").exists()
