"""A lesson in a real JupyterLab."""

import json
import os
import shutil
import subprocess
import sys
import time

import pytest
from helpers import NBS
from playwright.sync_api import expect, sync_playwright

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture
def lab(tmp_path):
    """The address of lesson 5 in a server of our own, on the loopback interface."""
    shutil.copy(NBS / "lessons/05_aof.ipynb", tmp_path)
    own = {
        f"JUPYTER{name}_DIR": str(tmp_path / name) for name in ("_RUNTIME", "_CONFIG", "LAB_WORKSPACES", "LAB_SETTINGS")
    }
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"]
    offline = ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly", "--expose-app-in-browser"]
    offline.append("--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate")
    with subprocess.Popen([*command, *offline], cwd=tmp_path, env=os.environ | own) as server:
        try:
            while not any(tmp_path.glob("_RUNTIME/jpserver-*-open.html")):
                assert server.poll() is None
                time.sleep(0.2)
            about = json.loads(next(tmp_path.glob("_RUNTIME/jpserver-*.json")).read_text())
            yield f"{about['url']}lab/tree/05_aof.ipynb?token={about['token']}"
        finally:
            server.terminate()


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_moving_a_control_changes_the_figure(lab):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET).new_page()
        page.set_viewport_size({"width": 1200, "height": 12000})  # JupyterLab draws only the cells in view
        page.set_default_timeout(120_000)
        page.goto(lab)
        page.wait_for_function("window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus === 'idle'")
        page.get_by_role("menuitem", name="Run", exact=True).click()
        page.locator(".lm-Menu").get_by_text("Run All Cells", exact=True).click()
        figure = page.locator("img.widget-image")
        figure.wait_for()
        before, address = figure.screenshot(), figure.get_attribute("src")
        page.locator(".widget-slider .noUi-handle").press("ArrowRight")
        expect(page.locator(".widget-readout")).to_have_text("4")
        expect(figure).not_to_have_attribute("src", address, timeout=60_000)
        assert figure.screenshot() != before
        assert page.locator("[data-mime-type='application/vnd.jupyter.stderr']", has_text="Traceback").count() == 0
