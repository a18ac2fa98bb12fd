"""No writer replaces what it reads, and a replaced file keeps its place and its permissions."""

import os
import threading
import time

import anndata as ad
import h5py
import pytest
import zarr
from support import counts

import ntsc
from ntsc._files import atomic, check_writable
from ntsc._reading.stores import block_writer, check_output, sources_of
from ntsc.report import write_report

pytestmark = pytest.mark.filterwarnings("ignore:Writing zarr v2", "ignore::FutureWarning:mudata")
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and links")
read_lazy = ad.experimental.read_lazy


def renamed_and_scaled(path):
    lazy = read_lazy(path)
    return ad.AnnData(lazy.X[::2] * 2)


def raw_alone(path):
    return ad.AnnData(counts(60, 20).X, raw={"X": ntsc.open_backed(path).X})


OPENERS = [
    ntsc.open_backed,
    lambda path: ntsc.open_backed(path)[10:][:, 2:],
    lambda path: read_lazy(path)[10:],
    renamed_and_scaled,
    raw_alone,
]


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
def test_the_source_is_found_however_it_was_opened(kind, dense, tmp_path):
    adata = counts(60, 20)
    adata.X = adata.X.toarray() if dense else adata.X
    getattr(adata, f"write_{kind}")(path := tmp_path / f"in.{kind}")
    for opener in OPENERS:
        opened = opener(path)
        with pytest.raises(ValueError, match="would change the input"):
            check_output(path, opened, overwrite=True)
        check_output(tmp_path / f"other.{kind}", opened, overwrite=False)


def test_a_backed_file_is_found_after_a_change_of_folder_and_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    counts(60, 20).write_h5ad("in.h5ad")
    backed = ad.read_h5ad("in.h5ad", backed="r")
    monkeypatch.chdir(tmp_path.parent)
    moved = (tmp_path / "in.h5ad").rename(tmp_path / "moved.h5ad")
    assert moved in sources_of(backed[:5])


@pytest.mark.filterwarnings("ignore")
def test_a_file_in_the_old_layout_is_a_source(tmp_path):
    counts(60, 20).write_h5ad(path := tmp_path / "old.h5ad")
    with h5py.File(path, "r+") as file:
        file.attrs.clear()
    assert sources_of(ntsc.open_backed(path)[5:]) == [path]


def test_data_in_memory_has_no_source_even_if_it_names_one(tmp_path):
    counts(60, 20).write_h5ad(path := tmp_path / "in.h5ad")
    adata = ad.read_h5ad(path)
    adata.uns["origin"] = str(path)
    assert sources_of(adata) == sources_of(adata[:5]) == []


def test_a_backed_mudata_is_a_source(tmp_path):
    mudata = pytest.importorskip("mudata")
    mudata.MuData({"rna": counts(60, 20)}).write(path := tmp_path / "in.h5mu")
    assert sources_of(mudata.read_h5mu(path, backed=True)) == sources_of(ntsc.open_backed(path / "rna")) == [path]


def test_neither_a_store_around_the_input_nor_a_place_in_it_is_written(tmp_path):
    outer = tmp_path / "project.zarr"
    ad.io.write_elem(zarr.open_group(outer, mode="w"), "table", counts(60, 20))
    adata = ntsc.open_backed(outer / "table")
    with pytest.raises(ValueError, match="would change the input"):
        check_output(outer, adata, overwrite=True)
    with pytest.raises(ValueError, match="would change the input"):
        write_report(adata, outer / "table" / "zarr.json", overwrite=True)
    check_output(outer / "predicted.zarr", adata, overwrite=False)


def test_a_folder_gives_way_only_if_a_store_replaces_a_store(tmp_path):
    zarr.open_group(store := tmp_path / "cells.zarr", mode="w")
    check_writable(store, overwrite=True, store=True)
    for path, is_store in ((store, False), (tmp_path, True)):
        with pytest.raises(IsADirectoryError):
            check_writable(path, overwrite=True, store=is_store)


def write_store(path):
    adata = counts(60, 20)
    with block_writer(path, adata.shape, overwrite=True) as writer:
        writer.append(adata.X)
        writer.annotate(adata)


@posix
def test_replacing_keeps_permissions_and_goes_through_a_link(tmp_path):
    (file := tmp_path / "private").touch(0o600)
    (link := tmp_path / "link.csv").symlink_to(file)
    with atomic(link, overwrite=True) as scratch:
        scratch.write_text("new")
    assert (link.is_symlink(), file.read_text(), file.stat().st_mode & 0o777) == (True, "new", 0o600)

    write_store(store := tmp_path / "store.zarr")
    store.chmod(0o710)
    (link := tmp_path / "link.zarr").symlink_to(store)
    write_store(link)
    assert (link.is_symlink(), store.stat().st_mode & 0o777, ad.read_zarr(store).n_obs) == (True, 0o710, 60)


@posix
def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="pipe"):
        check_writable(tmp_path / "pipe", overwrite=True)


def test_writes_that_outlive_a_failure_leave_no_part_of_a_store(tmp_path, monkeypatch):
    put = zarr.storage._local._put
    first = threading.Lock()

    def slow_or_full(*args, **options):
        if first.acquire(blocking=False):
            raise OSError(28, "No space left on device")
        time.sleep(0.1)
        return put(*args, **options)

    with pytest.raises(OSError, match="No space"), block_writer(tmp_path / "o.zarr", (9, 9), overwrite=False) as writer:
        array = writer.root.create_array("X", shape=(90,), chunks=(3,), dtype="float32")
        monkeypatch.setattr(zarr.storage._local, "_put", slow_or_full)
        array[:] = 1
    time.sleep(0.3)
    assert list(tmp_path.iterdir()) == []
