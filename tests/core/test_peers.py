"""Under each tool's convention, features equal that tool's on a real scan."""

import os
import subprocess

import laspy
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import msvd
from tests.support import need

# No distance on the scan's 1 cm grid equals it, so the tools' open and closed balls agree.
RADIUS = 1.50001
SHARED = ["linearity", "planarity", "anisotropy", "omnivariance", "eigenentropy"]
SHARED += ["eigenvalue_sum", "surface_variation", "sphericity", "verticality"]


@pytest.fixture(scope="module")
def scan(data):
    """A 40 m square of airborne forest."""
    points = laspy.read(data / "MixedConifer.laz").xyz
    return points[(points[:, :2] < points[:, :2].min(axis=0) + 40).all(axis=1)]


def assert_agree(ds, convention, theirs, tolerance):
    """Compare wherever a ball spans three dimensions, so that every formula has a value."""
    ours = ds.msvd.features(list(theirs), convention).isel(scale=0)
    values = ds.eigenvalues.values[:, 0]
    solid = values[:, 2] > 1e-6 * values[:, 0]
    assert solid.mean() > 0.9
    for name, expected in theirs.items():
        got, expected = ours[name].values[solid], np.asarray(expected)[solid]
        assert_allclose(got, expected, rtol=tolerance, atol=tolerance, err_msg=name)


def test_jakteristics(scan):
    jakteristics = pytest.importorskip("jakteristics")
    names = [*SHARED, "PCA1", "PCA2", "number_of_neighbors", "eigenvalue1", "eigenvalue3"]
    normal = ["nx", "ny", "nz"]
    columns = jakteristics.compute_features(
        np.ascontiguousarray(scan), RADIUS, num_threads=1, feature_names=names + normal
    ).T
    theirs = {name.lower(): column for name, column in zip(names, columns, strict=False)}
    # Its normals have either sign.
    upward = columns[-3:] * np.where(columns[-1] < 0, -1, 1)
    theirs |= dict(zip(["normal_x", "normal_y", "normal_z"], upward, strict=True))
    assert_agree(msvd.spectra(scan, [RADIUS], normals=True), "jakteristics", theirs, 1e-5)


@pytest.mark.parametrize("ball", ["radius", "knn"])
def test_pdal(scan, tmp_path, ball):
    fields = {name: name.title().replace("_", "") for name in [*SHARED, "demantke_verticality"]}
    fields["sphericity"] = "Scattering"
    pd.DataFrame(scan, columns=list("XYZ")).to_csv(tmp_path / "in.csv", index=False)
    options = {ball: RADIUS if ball == "radius" else 15, "feature_set": ",".join(fields.values())}
    command = [need("pdal"), "translate", "in.csv", "out.csv", "covariancefeatures"]
    command += [f"--filters.covariancefeatures.{key}={value}" for key, value in options.items()]
    subprocess.run([*command, "--writers.text.precision=9"], cwd=tmp_path, check=True)
    theirs = pd.read_csv(tmp_path / "out.csv")

    ds = msvd.spectra(
        scan, **{"radii": [RADIUS]} if ball == "radius" else {"neighbors": [16]}, vectors=True
    )
    if ball == "knn":
        # PDAL keeps an arbitrary one of the points that tie for the last place.
        untied = ds.n_neighbors.values[:, 0] == 16
        ds, theirs = ds.isel(point=untied), theirs[untied]
    assert_agree(ds, "pdal", {name: theirs[field] for name, field in fields.items()}, 1e-5)


def test_cloudcompare(scan, tmp_path):
    need("CloudCompare")
    fields = {name: name.upper() for name in [*SHARED, "pca1", "pca2", "eigenvalue2"]}
    fields |= {"eigenentropy": "EIGENTROPY", "eigenvalue_sum": "SUM_OF_EIGENVALUES"}
    # CloudCompare holds coordinates in float32.
    points = (scan - scan.min(axis=0)).astype(np.float32)
    np.savetxt(tmp_path / "in.xyz", points)
    command = "CloudCompare -SILENT -AUTO_SAVE OFF -C_EXPORT_FMT ASC -PREC 9 -O in.xyz "
    command += "".join(f"-FEATURE {field} {RADIUS} " for field in fields.values())
    command += "".join(f"-DENSITY {RADIUS} -TYPE {kind} " for kind in ("VOLUME", "SURFACE"))
    command += f"-ROUGH {RADIUS} -SAVE_CLOUDS FILE out.xyz"
    environment = os.environ | {"QT_QPA_PLATFORM": "offscreen"}
    subprocess.run(command.split(), cwd=tmp_path, env=environment, check=True, capture_output=True)
    columns = np.loadtxt(tmp_path / "out.xyz").T[3:]
    theirs = dict(zip([*fields, "density", "surface_density", "roughness"], columns, strict=True))

    ds = msvd.spectra(points, [RADIUS], normals=True)
    assert_agree(ds, "cloudcompare", theirs, 1e-5)
    ours = ds.msvd.features("planarity", "cloudcompare").planarity[:, 0]
    assert_array_equal(ours.isnull(), np.isnan(theirs["planarity"]))
