import json
import pickle

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_array_equal

from msvd.errors import InputError, MsvdWarning
from msvd_pipeline.readers import expand, open_inputs, read, sparse
from msvd_pipeline.readers.table import ReadOptions

pytestmark = pytest.mark.filterwarnings("ignore:.*(infer_string|Consolidated metadata)")

_rng = np.random.default_rng(0)
# Eighths, which every type of float holds exactly.
X = ((_rng.integers(-40, 40, (90, 12)) * (_rng.random((90, 12)) < 0.4)) / 8).astype(np.float32)
LABEL = np.arange(90) % 7


def write_mat73(path, **variables):
    """As MATLAB lays it out: a header of 512 bytes, and every matrix transposed."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in variables.items():
            if scipy.sparse.issparse(values):
                node = file.create_group(name)
                node.update(data=values.data, ir=values.indices, jc=values.indptr)
                node.attrs["MATLAB_sparse"] = values.shape[0]
            else:
                node = file.create_dataset(name, data=values.reshape(len(values), -1).T)
            node.attrs["MATLAB_class"] = np.bytes_("double")
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def write_tensors(path, dtype):
    dtype = getattr(pytest.importorskip("ml_dtypes"), dtype, dtype)
    pytest.importorskip("safetensors.numpy").save_file({"X": X.astype(dtype), "label": LABEL}, path)


def write_anndata(path, matrix=X):
    anndata = pytest.importorskip("anndata")
    kind = pd.Categorical(np.array(["T", "B", None] * 30, object), pd.Index(["B", "T"], object))
    obs = {"label": LABEL, "kind": kind, "age": pd.array([1, None] * 45, "Int64")}
    with pd.option_context("future.infer_string", False):
        cells = pd.DataFrame(obs, [f"cell{i}" for i in range(90)])
        data = anndata.AnnData(matrix, cells, obsm={"X_pca": X[:, :5] + 1})
        (data.write_h5ad if path.suffix == ".h5ad" else data.write_zarr)(path)


CSR, CSC = scipy.sparse.csr_matrix(X), scipy.sparse.csc_matrix(X.astype(float))
WRITERS = {
    "a.npz": lambda path: np.savez(path, X=X, label=LABEL, seed=3),
    "packed.npz": lambda path: np.savez_compressed(path, X=X, label=LABEL),
    "fortran.npz": lambda path: np.savez(path, X=np.asfortranarray(X), label=LABEL),
    "a.mat": lambda path: scipy.io.savemat(path, {"X": X, "label": LABEL, "title": "faces"}),
    "struct.mat": lambda path: scipy.io.savemat(path, {"s": {"X": X, "label": LABEL[:, None]}}),
    "sparse.mat": lambda path: scipy.io.savemat(path, {"X": CSC, "label": LABEL}),
    "hdf5.mat": lambda path: write_mat73(path, X=X, label=LABEL),
    "hdf5-sparse.mat": lambda path: write_mat73(path, X=CSC, label=LABEL[None]),
    "half.safetensors": lambda path: write_tensors(path, "float16"),
    "brain.safetensors": lambda path: write_tensors(path, "bfloat16"),
    "dense.h5ad": write_anndata,
    "rows.h5ad": lambda path: write_anndata(path, CSR),
    "columns.h5ad": lambda path: write_anndata(path, CSC),
    "dense.zarr": write_anndata,
    "rows.zarr": lambda path: write_anndata(path, CSR),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_form_gives_the_matrix_and_its_labels(tmp_path, web, name):
    WRITERS[name](tmp_path / name)
    parts = pickle.loads(pickle.dumps(open_inputs(tmp_path / name).parts(40)))
    batches = [batch for part in parts for batch in part.batches(25)]
    assert_array_equal(np.concatenate([batch.position for batch in batches]), X)
    assert_array_equal(np.concatenate([batch.columns["label"] for batch in batches]), LABEL)
    web.lists = True
    assert_array_equal(read(f"{web.url}/{name}").position, X)


@pytest.mark.parametrize("name", [name for name in WRITERS if not name.endswith(".zarr")])
def test_a_truncated_file_is_named(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=f"{name} is truncated"):
        read(path)


SPARSE_WRITERS = {
    "rows.npz": lambda path, matrix: scipy.sparse.save_npz(path, matrix.tocsr(), False),
    "columns.npz": lambda path, matrix: scipy.sparse.save_npz(path, matrix.tocsc(), False),
    "columns.mat": lambda path, matrix: write_mat73(path, X=matrix.tocsc()),
    "rows.h5ad": lambda path, matrix: write_anndata(path, matrix.tocsr()),
    "columns.h5ad": lambda path, matrix: write_anndata(path, matrix.tocsc()),
    "columns.zarr": lambda path, matrix: write_anndata(path, matrix.tocsc()),
}


@pytest.mark.parametrize("name", SPARSE_WRITERS)
def test_a_sparse_matrix_is_read_a_block_at_a_time(tmp_path, monkeypatch, name):
    sizes = []
    monkeypatch.setattr(sparse, "_BLOCK_VALUES", 60)
    monkeypatch.setattr(sparse, "checked", lambda block: sizes.append(block.nnz) or block)
    SPARSE_WRITERS[name](tmp_path / name, CSR)
    [part] = open_inputs(tmp_path / name).parts(90)
    sizes.clear()
    batches = list(part.batches(7))
    assert_array_equal(np.concatenate([batch.position for batch in batches]), X)
    assert 0 < max(sizes) < CSR.nnz / 3


@pytest.mark.parametrize("name", SPARSE_WRITERS)
def test_a_sparse_index_out_of_range_is_refused(tmp_path, name):
    matrix = (CSR if name.startswith("rows") else CSC).copy()
    matrix.indices[5] = 10**6
    SPARSE_WRITERS[name](tmp_path / name, matrix)
    with pytest.raises(InputError, match=name):
        read(tmp_path / name)


def test_a_sparse_archive_in_no_order(tmp_path):
    scipy.sparse.save_npz(tmp_path / "a.npz", CSC.tocoo())
    assert_array_equal(read(tmp_path / "a.npz").position, X)


def test_a_pickle_in_an_archive_is_never_loaded(tmp_path, monkeypatch):
    np.savez(tmp_path / "a.npz", X=X, notes=np.array([{}] * 90))
    monkeypatch.delattr(pickle, "load")
    with pytest.warns(MsvdWarning, match="left out notes"):
        assert_array_equal(read(tmp_path / "a.npz").position, X)


@pytest.mark.parametrize("write", [write_mat73, lambda path, **v: scipy.io.savemat(path, v)])
def test_points_in_matlab_s_columns_are_not_taken_for_axes(tmp_path, write):
    write(tmp_path / "a.mat", X=X.T)
    with pytest.raises(InputError, match=r"12 × 90.*--variable X\.T"):
        read(tmp_path / "a.mat")
    write(tmp_path / "a.mat", X=CSC.T.tocsc())
    assert_array_equal(read(tmp_path / "a.mat", variable="X.T").position, X)
    write(tmp_path / "a.mat", X=X.T, label=LABEL[None])
    cloud = read(tmp_path / "a.mat", variable="X.T")
    assert_array_equal(cloud.position, X)
    assert_array_equal(cloud["label"], LABEL)


@pytest.mark.parametrize("name", ["a.h5ad", "a.zarr"])
def test_anndata_gives_an_obsm_entry_and_obs(tmp_path, name):
    write_anndata(tmp_path / name, CSR)
    for variable in ("X_pca", "obsm/X_pca"):
        cloud = read(tmp_path / name, variable=variable)
        assert_array_equal(cloud.position, X[:, :5] + 1)
    assert cloud["kind"].values[:3].tolist() == ["T", "B", ""]
    assert cloud["obs_name"].values[-1] == "cell89"
    assert_array_equal(cloud["age"][:2], [1, np.nan])
    with pytest.raises(InputError, match="one of: X, obsm/X_pca"):
        open_inputs(tmp_path / name, ReadOptions(variable="X_umap"))


def test_a_lost_chunk_of_a_sparse_matrix_is_named(tmp_path):
    write_anndata(tmp_path / "a.zarr", CSR)
    next((tmp_path / "a.zarr/X/data").glob("**/0")).unlink()
    with pytest.raises(InputError, match=r"X/data.* is missing"):
        read(tmp_path / "a.zarr")


def arrow_table(rows):
    return pa.table({"embedding": X[rows].tolist(), "label": LABEL[rows]})


def write_saved_dataset(folder):
    """As `DatasetDict.save_to_disk` does: Arrow streams, beside which `map` leaves its caches."""
    for split, rows in {"train": slice(60), "test": slice(60, 90)}.items():
        (folder / split).mkdir()
        table = arrow_table(rows)
        for name in ("data-00000-of-00001.arrow", "cache-1a2b.arrow"):
            with pa.ipc.new_stream(folder / split / name, table.schema) as stream:
                stream.write_table(table, 16)
        state = {"_data_files": [{"filename": "data-00000-of-00001.arrow"}]}
        (folder / split / "state.json").write_text(json.dumps(state))
        (folder / split / "dataset_info.json").write_text("{}")
    (folder / "dataset_dict.json").write_text(json.dumps({"splits": ["train", "test"]}))


def test_a_saved_dataset_stands_for_its_shards_and_not_its_caches(tmp_path):
    write_saved_dataset(tmp_path)
    shards = [str(tmp_path / split / "data-00000-of-00001.arrow") for split in ("train", "test")]
    assert (expand(tmp_path), expand(tmp_path / "test")) == (shards, shards[1:])
    assert_array_equal(read(tmp_path).position, X)


@pytest.mark.parametrize("name", ["data/train-0000{}-of-00002", "default/train/000{}"])
def test_a_repository_of_the_hub(tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True)
    (tmp_path / "README.md").write_text("A dataset")
    for i, rows in enumerate([slice(60), slice(60, 90)]):
        arrow_table(rows).to_pandas().to_parquet(tmp_path / f"{name.format(i)}.parquet")
    assert_array_equal(read(tmp_path).position, X)


def test_public_files(cases):
    digits = read(cases / "mnist_5k.npz")
    assert digits.position.shape == (5000, 784)
    assert set(digits["y"].values) == set(range(10))
    assert read(cases / "cyclooctane.mat").position.shape == (6040, 24)
    assert read(cases / "isomap_faces.mat", variable="dataY.T").position.shape == (698, 1024)
    with pytest.warns(MsvdWarning, match=r"dataY\.T"):
        read(cases / "isomap_faces.mat", variable="dataY")
