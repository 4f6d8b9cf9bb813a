import pytest
from playwright.sync_api import expect

from tests.beds.browser import Console, chromium
from tests.machines.conftest import cloud  # noqa: F401

PATIENCE_MS = 60_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="package")
def browser(_private_network):
    with chromium() as shared:
        yield shared


@pytest.fixture
def console(user):
    """Name it after the beds, since it starts with the user's environment as it then is."""
    with Console(user) as running:
        yield running


@pytest.fixture
def new_profile(browser):
    """Opens a tab in a browser that has seen nothing. A script error or a breach of the policy fails the test."""
    contexts, faults = [], []

    def note(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    def open_tab(url):
        contexts.append(context := browser.new_context())
        context.set_default_timeout(PATIENCE_MS)
        context.on("weberror", lambda fault: faults.append(fault.error))
        context.on("console", note)
        tab = context.new_page()
        tab.goto(url)
        return tab

    open_tab.faults = faults
    yield open_tab
    for context in contexts:
        context.close()
    assert not faults


@pytest.fixture
def page(console, new_profile):
    tab = new_profile(console.link)
    expect(tab.get_by_role("heading", name="Accelerators")).to_be_visible()
    return tab


def go(page, address):
    page.goto(f"{page.url.partition('#')[0]}#/{address}")


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()
