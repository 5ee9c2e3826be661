import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from playwright.sync_api import sync_playwright

import msvd
from tests import command
from tests.support import need
from tests.town import town

MARKUP = '</script><img src=x onerror="alert(1)"><b>&amp;{{7*7}}'


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        flags = ["--enable-unsafe-swiftshader", "--host-resolver-rules=MAP * ~NOTFOUND"]
        yield driver.chromium.launch(executable_path=need("chromium"), args=flags)


@pytest.fixture
def tab(browser):
    """A tab in which any error, dialogue or request to the network fails the test."""
    tab, problems = browser.new_page(viewport={"width": 1000, "height": 640}), []
    tab.set_default_timeout(120_000)
    tab.on("pageerror", problems.append)
    tab.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    tab.on("request", lambda request: request.url.startswith("http") and problems.append(request))
    yield tab
    tab.close()
    assert problems == []


def settled(page):
    page.wait_for_selector('body[aria-busy="false"]')
    return page


def picture(tab, frame=None):
    """The pixels of the 3-D view, above its legend."""
    settled(frame or tab).evaluate("new Promise(done => requestAnimationFrame(done))")
    shot = tab.screenshot(clip={"x": 0, "y": 100, "width": 600, "height": 400})
    return np.asarray(Image.open(io.BytesIO(shot)).convert("RGB")).astype(int)


def coloured(pixels):
    return np.ptp(pixels, axis=2) > 40


def test_a_survey_is_drawn_recoloured_cut_and_clicked(tab, tmp_path):
    ds = msvd.spectra(town((40, 40), density=2), radii=[1.5, 3, 6], normals=True)
    ds.msvd.explore(tmp_path / "town.html")
    tab.goto((tmp_path / "town.html").as_uri())
    pictures = [picture(tab)]
    assert tab.inner_text("#status") == "3,200 points in 3-D"
    assert "height_above_ground (metre)" in tab.inner_text("#legend")
    assert coloured(pictures[0]).sum() > 5000

    tab.select_option("#layer", label="planarity")
    pictures.append(picture(tab))
    tab.fill("#scale", "0")
    pictures.append(picture(tab))
    assert tab.inner_text("#scale-value") == "1.5 metre"
    assert (np.diff(pictures, axis=0).any(axis=3).sum(axis=(1, 2)) > 3000).all()

    y, x = np.argwhere(coloured(pictures[-1]))[2500].tolist()
    tab.mouse.move(x, y + 100, steps=3)
    picture(tab)
    tab.mouse.click(x, y + 100)
    tab.wait_for_selector("#picked:has-text('row')")
    point = ds.isel(point=int(settled(tab).inner_text("#picked").split()[-1]))
    drawn = tab.evaluate("document.getElementById('spectrum').data.map(trace => trace.y)")
    assert_allclose(drawn, np.sqrt(point["eigenvalues"]).T, rtol=0.003)
    shown = tab.inner_text("#facts dd").split(", ")
    assert_allclose(np.array(shown, float), point["position"], atol=0.002, rtol=0)

    tab.check("#cut")
    assert 0 < coloured(picture(tab)).sum() < coloured(pictures[-1]).sum() / 4
    heights = tab.evaluate("Array.from(document.getElementById('section').data[0].y)")
    north = ds["position"].values[:, 1]
    in_slab = np.abs(north - (north.min() + north.max()) / 2) <= 0.03 * np.ptp(north) / 2
    assert_allclose(heights, ds["position"].values[in_slab, 2], atol=1e-3)


def test_an_embedding_shows_in_a_notebook_and_users_text_stays_text(tab, tmp_path):
    points = np.random.default_rng(0).normal(size=(400, 5)) * [1, 9, 1, 5, 1]
    points[0] = np.nan
    ds = msvd.spectra(points, neighbors=[8, 16])
    ds[MARKUP] = "point", np.where(points[:, 1] > 0, MARKUP, "other")
    (tmp_path / "notebook.html").write_text(ds.msvd.explore(points=300)._repr_html_(), "utf-8")
    tab.goto((tmp_path / "notebook.html").as_uri())
    frame = settled(tab.frames[1])
    frame.select_option("#layer", label=MARKUP)
    assert settled(frame).inner_text("#legend").splitlines() == [MARKUP, MARKUP, "other"]
    assert frame.inner_text("#status").endswith("of 400 points in 5-D")
    assert frame.locator("img, [onerror]").count() == 0
    spread = frame.evaluate("['x', 'y'].map(a => Array.from(cloud.data[0][a]))")
    assert_allclose(np.std(spread, axis=1), [9, 5], rtol=0.15)
    assert coloured(picture(tab, frame)).sum() > 500


def test_the_command_writes_a_page_and_replaces_no_other(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).random((200, 2)), columns=["x", "y"])
    msvd.run(frame, tmp_path / "<i>.zarr", radii=[0.2])
    command.msvd("explore", "<i>.zarr", cwd=tmp_path)
    assert "<h1>&lt;i&gt;.zarr</h1>" in (tmp_path / "<i>-explore.html").read_text("utf-8")
    (tmp_path / "mine.html").write_text("<title>mine</title>")
    done = command.msvd("explore", "<i>.zarr", "mine.html", cwd=tmp_path, status=2)
    assert "--overwrite" in done.stderr


@pytest.mark.parametrize(
    ("change", "points"),
    [(lambda ds: ds.isel(point=0), 9), (lambda ds: ds[["n_neighbors"]], 9), (lambda ds: ds, 0)],
)
def test_what_cannot_be_shown_is_refused(change, points):
    ds = msvd.spectra(np.random.default_rng(0).random((50, 3)), radii=[0.5])
    with pytest.raises(msvd.InputError):
        change(ds).msvd.explore(points=points)
