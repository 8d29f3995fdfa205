"""Chromium, and pages in front of pipelines of doubles. A page that steps out of line fails its test."""

import asyncio

import pytest_asyncio
from playwright import async_api

from hack import paths
from omnistage_runtime.connectors import handshake
from omnistage_runtime.gateway.options import Options
from tests.runtime import fronts, inprocess, support

FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--disable-quic",
    "--use-fake-device-for-media-stream",
    "--use-fake-ui-for-media-stream",
]

# Notes what the policy blocks, and each sound that the page starts to play.
WATCH = """
addEventListener("securitypolicyviolation", (event) => reportError(new Error(event.violatedDirective)));
window.played = [];
const start = AudioBufferSourceNode.prototype.start;
AudioBufferSourceNode.prototype.start = function (at) {
  const { buffer, context } = this;
  played.push({ at, context, seconds: buffer.duration, peak: Math.max(...buffer.getChannelData(0)) });
  start.call(this, at);
};
"""


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async_api.expect.set_options(timeout=support.PATIENCE * 1000)
    async with async_api.async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=paths.CHROMIUM, args=FLAGS)


class Visit:
    def __init__(self, pipeline, page):
        self.pipeline, self.page = pipeline, page
        self.address = f"http://{inprocess.HOST}:{pipeline.port}/"
        self.requests, self.faults = [], []
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("pageerror", lambda error: self.faults.append(error.message))
        self.question, self.answer = page.locator(".question").last, page.locator(".answer").last

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    async def choose(self, mode):
        await self.page.get_by_role("radio", name=mode).check()

    async def type(self, field, text):
        """Click the field, and replace its text with real key presses."""
        await field.click()
        await self.page.keyboard.press("ControlOrMeta+A")
        await self.page.keyboard.press("Backspace")
        await self.page.keyboard.type(text)

    async def send(self, text):
        await self.type(self.page.locator("textarea"), text)
        await self.page.keyboard.press("Enter")

    async def ended(self):
        await async_api.expect(self.page.locator("article").last).to_have_attribute("aria-busy", "false")

    async def stages(self):
        """Those whose times the last answer shows, once it has ended."""
        await self.ended()
        return await self.answer.get_by_role("rowheader").all_text_contents()

    async def loaded(self, tag, attribute):
        """An attribute that the answer's image or player has once the browser has decoded its file."""
        return await support.until(
            lambda: self.answer.locator(tag).evaluate(f"each => each.{attribute} || 0")
        )


@pytest_asyncio.fixture(loop_scope="module")
async def visit(browser, tmp_path):
    (tmp_path / "token").write_text("secret")
    visits = []

    async def visit(manifest, without=(), keys=None, **options):
        membership = handshake.Membership("r1", tmp_path / "token")
        pipeline = fronts.Native(membership, Options(playground=True, keys=keys), support.PATIENCE, manifest)
        names = [stage["model_stage"] for stage in manifest["spec"]["topology"]["stages"]]
        await asyncio.gather(*(pipeline.add(name) for name in names if name not in without))
        visits.append(visit := Visit(pipeline, await browser.new_page(**options)))
        await visit.page.add_init_script(WATCH)
        await visit.page.goto(visit.address)
        await visit.button("Use key" if keys else "Send").wait_for()
        return visit

    yield visit
    for each in visits:
        await each.page.close()
        await each.pipeline.close()
    for each in visits:
        assert [url for url in each.requests if not url.removeprefix("blob:").startswith(each.address)] == []
        assert each.faults == []
