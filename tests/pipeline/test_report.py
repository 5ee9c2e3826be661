import json
import re
import subprocess
from html import unescape

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import msvd
from msvd_pipeline.demo import BUILDING, GROUND, VEGETATION, WIRE, run_demo
from msvd_pipeline.report import sample, write_report
from msvd_pipeline.report.views import plan_view
from tests.support import need

MARKUP = '<img src=x onerror="alert(1)"><b>&amp;'

# A page beside the report loads it in a frame, works its tabs, and writes down what it finds.
INSPECTOR = """<iframe src="report.html" width="1200" height="800"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, all = selector => [...page.querySelectorAll(selector)];
  const open = () => all(".tabs .maps").map(maps => maps.offsetHeight > 0);
  document.querySelector("pre").textContent = JSON.stringify({
    text: page.body.innerText,
    title: page.title,
    widths: all("img").map(image => image.naturalWidth),
    addresses: all("[src], [href]").map(element => (element.src || element.href).slice(0, 5)),
    injected: all("script, [onerror], dd *, h1 *").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    tabs: all(".tabs label").map(label => (label.click(), open())),
  });
};
</script>"""


def in_browser(folder):
    (folder / "inspector.html").write_text(INSPECTOR)
    flags = "--headless --no-sandbox --disable-gpu --allow-file-access-from-files --dump-dom"
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command = [need("chromium"), *flags.split(), *offline, f"--user-data-dir={folder}/profile"]
    command.append((folder / "inspector.html").as_uri())
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120)
    return json.loads(unescape(re.search("<pre>(.*?)</pre>", dom.stdout, re.DOTALL)[1]))


def words(ds, folder):
    """The text of a result's report."""
    write_report(ds, folder / "report.html")
    body = (folder / "report.html").read_text("utf-8").partition("<body>")[2]
    return " ".join(unescape(re.sub("<[^>]*>", " ", body)).split())


def cloud(n_axes, n_points=500):
    return np.random.default_rng(0).random((n_points, n_axes))


def test_in_a_browser_the_page_works_and_markup_stays_text(tmp_path):
    source, result = tmp_path / f"{MARKUP}.csv", tmp_path / f"{MARKUP}.zarr"
    frame = pd.DataFrame(cloud(5), columns=["x", "y", "z", MARKUP, "<script>alert(2)"])
    frame.to_csv(source, index=False)
    msvd.run(str(source), str(result), radii=[0.2, 0.3, 0.4], where="x < 2")
    write_report(result, tmp_path / "report.html")

    page = in_browser(tmp_path)
    assert page["title"].startswith(f"{MARKUP}.zarr")
    for text in (f"{MARKUP}.zarr", f"{MARKUP}.csv (500 rows)", f"{MARKUP}, <script>", "x < 2"):
        assert text in page["text"]
    assert page["injected"] == page["overflow"] == 0
    assert set(page["addresses"]) == {"data:"}
    assert len(page["widths"]) == 1 + 4 + 3 * 4 + 2
    assert min(page["widths"]) > 300
    assert_array_equal(page["tabs"], np.eye(3))


def test_the_demo_ends_with_a_report_of_a_scene_that_msvd_reads_right(tmp_path):
    report = run_demo(tmp_path / "demo")
    assert "UTM zone 33N" in report.read_text("utf-8")
    ds = msvd.open_result(report.with_suffix(".zarr"))
    dimension, kind = ds.dimension.values, ds.classification.values
    for code, expected in {WIRE: 1, GROUND: 2, BUILDING: 2, VEGETATION: 3}.items():
        assert np.nanmedian(dimension[kind == code]) == expected


@pytest.mark.parametrize(
    ("n_axes", "options", "shown", "left_out"),
    [
        (3, {"radii": [0.3], "vectors": True}, ["Verticality", "--estimate"], ["Noise σ"]),
        (3, {"neighbors": [16, 64], "estimate": True}, ["k = 16", "by dimension"], ["Verticality"]),
        (3, {"radii": [0.3], "n_components": 1}, ["Leading share"], ["Planarity"]),
        (1, {"radii": [0.1]}, ["r = 0.1"], ["Height"]),
        (2, {"radii": [0.1, 0.2], "estimate": True}, ["Confidence"], ["Height"]),
        (40, {"neighbors": [8, 64]}, ["principal axes", "Eigenentropy"], ["Extent"]),
    ],
)
def test_each_kind_of_result_gets_its_own_maps(tmp_path, n_axes, options, shown, left_out):
    text = words(msvd.spectra(cloud(n_axes), **options), tmp_path)
    assert [part for part in shown + left_out if part in text] == shown
    assert not re.search(r"\bnan\b", text)


def test_the_table_holds_the_result_s_own_figures(tmp_path):
    line = np.arange(101)[:, None] * [1.0, 0, 0]
    ds = msvd.spectra(line, [1, 20]).assign_attrs(axes=[f"axis{i}" for i in range(30)])
    ds["position"].attrs["units"] = ds["scale"].attrs["units"] = r"$\nonsense{$"
    text = words(ds, tmp_path).replace(r" $\nonsense{$", "")
    assert "Extent 100 × 0 × 0" in text
    assert "r = 1 3 3 to 3 2% 1 0 0 0" in text
    assert "axis23, and 6 more" in text


@pytest.mark.filterwarnings("ignore::msvd.MsvdWarning", "error::RuntimeWarning")
def test_poor_results_are_reported_as_such(tmp_path):
    points = np.vstack([cloud(3, 90), np.full((10, 3), np.nan)])
    text = words(msvd.spectra(points, [1e-4]), tmp_path)
    assert "10% of the rows have no result" in text
    assert "Up to r = 0.0001, most balls hold fewer than 3" in text
    assert "100% of the rows" in words(msvd.spectra(points, [1], at=points + 9), tmp_path)
    assert "Points 1 " in words(msvd.spectra(points[:1], [1]).sel(scale=1), tmp_path)


def test_a_huge_result_is_sampled_from_a_bounded_number_of_chunks(monkeypatch, tmp_path):
    monkeypatch.setattr(sample, "MAX_ROWS", 100)
    monkeypatch.setattr(sample, "MAX_BYTES_READ", 50_000)
    ds = msvd.spectra(cloud(3, 4000), [0.2]).chunk(point=100)
    drawn = sample.draw_sample(ds)
    chunks = np.unique(drawn.points.point // 100)
    assert (drawn.n_drawn, chunks[0], chunks[-1]) == (100, 0, 39)
    assert len(chunks) == 40 * drawn.share_read <= 10
    xr.testing.assert_equal(drawn.points, ds.drop_vars("row").sel(point=drawn.points.point))
    text = words(ds, tmp_path)
    assert "sample of 100 of the 4,000 rows" in text
    assert "Gaps in the maps" in text


def test_a_map_is_north_up_shows_the_highest_point_and_ignores_strays():
    corners = np.array([[0, 10, 0], [20, 10, 0], [0, 0, 0], [20, 0, 1], [20, 0, 0]], float)
    view = plan_view(np.vstack([np.repeat(corners, 100, axis=0), [1e9, 0, 0]]))
    rows, columns = np.nonzero(view.point >= 0)
    corner = view.rows[view.point[rows, columns]] // 100
    assert_array_equal(corner, 2 * (rows > rows.mean()) + (columns > columns.mean()))
    assert np.ptp(columns) * view.pixel == pytest.approx(20, rel=0.03)


def test_one_scale_of_an_estimate_is_reported(tmp_path):
    ds = msvd.spectra(cloud(3), [0.3, 0.5], estimate=True)
    assert words(ds.sel(scale=0.5), tmp_path) == words(ds.sel(scale=[0.5]), tmp_path)


def test_a_folder_is_not_replaced(tmp_path):
    (tmp_path / "a.html").mkdir()
    with pytest.raises(msvd.InputError, match="is a folder"):
        write_report(msvd.spectra(cloud(3), [0.3]), tmp_path / "a.html")


def test_a_bad_request_writes_nothing(tmp_path):
    ds = msvd.spectra(cloud(3), [0.3])
    requests = [
        (ds, "scan.laz", r"\.html"),
        (ds.head(point=0), "a.html", "has none"),
        (ds.msvd.features(), "a.html", "no spectra"),
        (tmp_path / "absent.zarr", "a.html", "does not exist"),
    ]
    for result, name, message in requests:
        with pytest.raises(msvd.InputError, match=message):
            write_report(result, tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_segments_outliers_and_the_dimension_by_scale(tmp_path):
    ring = msvd.synthetic.sample(msvd.synthetic.sphere(1), 2000, ambient=3, noise=0.1).points
    text = words(msvd.spectra(ring, estimate=True), tmp_path)
    assert "rests on a gap" in text
    assert "the dimension is 3 up to a radius of" in text
    assert "Dimension by scale" in text
    assert "Outliers" in text
    assert "Segments" not in text
    ball = msvd.synthetic.sample(msvd.synthetic.sphere(), 1000, noise=0.005).points
    text = words(msvd.spectra(np.vstack([ball, ball + 5]), segment=True), tmp_path)
    assert "form 2 segments" in text
    assert len(re.findall(r"50% 2 3\.4\d* 0\.00", text)) == 2


def test_an_input_column_called_segment_is_not_taken_for_ours(tmp_path):
    columns = {name: ("point", ["a"] * 500) for name in ("segment", "outlier_score")}
    given = xr.Dataset(columns, {"position": (("point", "axis"), cloud(3))})
    text = words(msvd.spectra(given), tmp_path)
    assert "Other columns segment, outlier_score" in text
    assert "Segments" not in text
