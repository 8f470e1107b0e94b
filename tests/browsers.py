"""Fixtures that run a page's test in Chromium and in Firefox, as Debian ships them.

Playwright drives a stock Firefox over WebDriver BiDi, so it downloads no browser and no driver.
"""

import os
import shutil
import time

import pytest

DESKTOP = {"width": 1280, "height": 800}
PHONE = {"width": 360, "height": 640}

# Neither browser can look up a host, so they reach only files and servers at 127.0.0.1.
_CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_FIREFOX_PREFERENCES = {
    "browser.region.network.url": "",
    "dom.push.connection.enabled": False,
    "network.captive-portal-service.enabled": False,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    # Playwright lets a file read its neighbours, which a user's Firefox does not.
    "security.fileuri.strict_origin_policy": True,
    # Playwright loses track of a page that Back takes from memory.
    "browser.sessionhistory.max_total_viewers": 0,
    # A process for each site, and spare ones, cost more than the tests themselves.
    "dom.ipc.processPrelaunch.enabled": False,
    "fission.autostart": False,
}


@pytest.fixture(scope="session")
def downloads_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=pytest.mark.slow) for name in ("chromium", "firefox")],
)
def browser(request, downloads_folder):
    """A test that uses it is slow and runs twice. `-k chromium` or `-k firefox` picks one."""
    playwright = pytest.importorskip("playwright.sync_api")
    name = request.param
    if not (program := shutil.which(f"{name}-esr") or shutil.which(name)):
        pytest.skip(f"{name} is not on the PATH")
    options = {"executable_path": program, "downloads_path": downloads_folder}
    with playwright.sync_playwright() as driver:
        if name == "chromium":
            running = driver.chromium.launch(args=_CHROMIUM_FLAGS, **options)
        else:
            running = driver.firefox.launch(
                channel="moz-firefox",
                firefox_user_prefs=_FIREFOX_PREFERENCES,
                # Without this, a released Firefox ignores `services.settings.server`.
                env={**os.environ, "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"},
                **options,
            )
        yield running
        running.close()


@pytest.fixture
def tabs(browser):
    """`tabs.new_page()` opens a tab. They share one new storage, and no script may raise."""
    context, errors = browser.new_context(viewport=DESKTOP), []
    context.on("weberror", lambda event: errors.append(event.error))
    yield context
    context.close()
    assert not errors


@pytest.fixture
def downloaded(downloads_folder):
    """`downloaded(button.click)` gives the bytes of the file that the action saves.

    Firefox does not tell Playwright of a file that a script makes, so the folder is watched.
    """

    def save(action):
        earlier = set(downloads_folder.iterdir())
        action()
        for _ in range(600):
            new = set(downloads_folder.iterdir()) - earlier
            is_partial = any(path.suffix in (".part", ".crdownload") for path in new)
            if new and not is_partial and (content := new.pop().read_bytes()):
                return content
            time.sleep(0.05)
        pytest.fail("Nothing was downloaded.")

    return save
