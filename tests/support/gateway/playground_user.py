"""A person at the playground, who uses real keys and clicks, and sees only what is on the screen."""

import io

import pytest
from PIL import Image
from playwright.async_api import expect

from tests.support.runtime import waits

MARKS = [pytest.mark.browser, pytest.mark.timeout(120), pytest.mark.asyncio(loop_scope="module")]
PHONE = {"width": 320, "height": 568}

# Notes what the Content-Security-Policy blocks, and each chunk of audio that the page starts to play.
_OBSERVE = """
addEventListener("securitypolicyviolation", (event) => reportError(new Error(event.violatedDirective)));
window.played = [];
const start = AudioBufferSourceNode.prototype.start;
AudioBufferSourceNode.prototype.start = function (at) {
  const { buffer, context } = this;
  played.push({ at, context, seconds: buffer.duration, peak: Math.max(...buffer.getChannelData(0)) });
  start.call(this, at);
};
"""
_AUDIBLE = """() => {
  const live = played.filter((chunk) => chunk.context.state !== "closed");
  const streams = new Set(live.map((chunk) => chunk.context));
  const players = [...document.querySelectorAll("audio, video")].filter((player) => !player.paused);
  return [...[...streams].map(() => "stream"), ...players.map(() => "player")];
}"""


def upload(name, media_type, data):
    return {"name": name, "mimeType": media_type, "buffer": data}


def photo(name="photo.png"):
    Image.new("RGB", (64, 64), "teal").save(file := io.BytesIO(), "png")
    return upload(name, "image/png", file.getvalue())


async def sees(locator):
    """Wait until all of an element is on the screen, and not scrolled out of view."""
    await expect(locator).to_be_visible()
    await expect(locator).to_be_in_viewport(ratio=0.99)


class User:
    """One browser tab. `pipeline` is whatever the test started behind it."""

    def __init__(self, page, url, pipeline=None):
        self.page, self.url, self.pipeline = page, url, pipeline
        self.keyboard = page.keyboard
        self.box = page.locator("textarea")
        self.turns = page.get_by_role("article")
        self.question = page.locator(".question").last
        self.answer = page.locator(".answer").last
        self.requests = []
        self.page_errors = []
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("pageerror", lambda error: self.page_errors.append(error.message))

    async def open(self):
        await self.page.add_init_script(_OBSERVE)
        await self.page.goto(self.url)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def alert(self, text):
        return self.page.get_by_role("alert").filter(has_text=text).last

    async def click(self, control, count=1):
        """Click where a control is now, even if it is disabled, or gone by the second click."""
        await sees(control)
        box = await control.bounding_box()
        await self.page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        for click_count in range(1, count + 1):
            await self.page.mouse.down(click_count=click_count)
            await self.page.mouse.up(click_count=click_count)
            # A person's clicks are far enough apart for the page to react to the first.
            if click_count < count:
                await self.page.wait_for_timeout(150)

    async def choose(self, mode):
        await self.click(self.page.get_by_role("radio", name=mode))

    async def type(self, field, text):
        """Click a field and type, without removing what it holds."""
        await self.click(field)
        await self.keyboard.type(text)

    async def paste(self, text):
        await self.click(self.box)
        await self.keyboard.insert_text(text)

    async def send(self, text):
        await self.type(self.box, text)
        await self.keyboard.press("Enter")

    async def ask(self, text):
        """Send a text, and wait until its answer has ended."""
        count = await self.turns.count()
        await self.send(text)
        await expect(self.turns).to_have_count(count + 1)
        await self.ended()

    async def record(self):
        """Record the browser's test tone for a moment, and send it."""
        count = await self.turns.count()
        await self.click(self.button("Record"))
        await expect(self.page.get_by_role("status")).to_have_text("Recording.")
        await self.page.wait_for_timeout(600)
        await self.click(self.button("Send recording"))
        await expect(self.turns).to_have_count(count + 1)

    async def attach(self, *files):
        async with self.page.expect_file_chooser() as opening:
            await self.click(self.page.locator("input[type=file]"))
        await (await opening.value).set_files(files)

    async def press_play(self, player):
        await player.scroll_into_view_if_needed()
        await player.click(position={"x": 25, "y": 18})

    async def save(self):
        """Save the last answer's file, and return the download."""
        async with self.page.expect_download() as downloading:
            await self.click(self.answer.get_by_role("link", name="Save"))
        return await downloading.value

    async def ended(self):
        await expect(self.turns.last).to_have_attribute("aria-busy", "false")

    async def timed_stages(self):
        """Return the stages whose times the last answer shows, once it has ended."""
        await self.ended()
        errors = await self.answer.get_by_role("alert").all_text_contents()
        assert not errors, errors
        return await self.answer.get_by_role("rowheader").all_text_contents()

    async def decoded(self, tag, attribute):
        """Return an attribute that the answer's image or player has once the browser has decoded its file."""
        return await waits.until(
            lambda: self.answer.locator(tag).evaluate(f"media => media.{attribute} || 0")
        )

    async def played_seconds(self):
        return await self.page.evaluate("played.reduce((sum, chunk) => sum + chunk.seconds, 0)")

    async def hears(self, *sources):
        """Wait until just these are playing: a "stream" for each live response, a "player" for each file."""
        heard = []

        async def matches():
            heard[:] = await self.page.evaluate(_AUDIBLE)
            return heard == list(sources)

        try:
            await waits.until(matches, seconds=10)
        except TimeoutError:
            pytest.fail(f"Expected to hear {list(sources)}, but heard {heard}.")


CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--disable-quic",
    "--use-fake-device-for-media-stream",
    "--use-fake-ui-for-media-stream",
]
