"""The playground shows no text as markup, calls only the gateway, and asks for an API key."""

from playwright.async_api import expect

from omnistage_runtime.gateway.common.api_keys import ApiKeys
from tests.support.gateway.playground_user import MARKS, sees
from tests.support.runtime import fake_pipelines
from tests.support.runtime.waits import until

pytestmark = MARKS

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>&amp;"


async def test_markup_stays_text(open_playground):
    manifest = fake_pipelines.manifest()
    manifest["spec"]["servedModelName"] = name = MARKUP.replace(" ", "/")
    user = await open_playground(manifest)
    await expect(user.page.get_by_role("heading", level=1)).to_contain_text(name)
    await user.ask(MARKUP)
    await expect(user.question).to_have_text(MARKUP)
    await expect(user.answer.locator("p")).to_have_text(MARKUP)

    def misname(route):
        return route.continue_(post_data=route.request.post_data_json | {"model": MARKUP})

    await user.page.route("**/completions", misname)
    await user.ask("hello")
    await sees(user.alert(MARKUP))
    await expect(user.page.locator("b, [onerror]")).to_have_count(0)


async def test_the_browser_enforces_the_content_security_policy(open_playground):
    user = await open_playground(fake_pipelines.manifest(["thinker"]))
    other = await open_playground(fake_pipelines.manifest(["thinker"]))
    await user.page.evaluate("url => fetch(url).catch(() => {})", f"{other.url}health")
    await user.page.evaluate("try { document.body.innerHTML = '<b>' } catch {}")
    await until(lambda: len(user.page_errors) == 2)
    assert user.page_errors == ["connect-src", "require-trusted-types-for"]
    user.page_errors.clear()


async def test_it_asks_for_a_key_until_it_has_one_that_the_gateway_accepts(open_playground, tmp_path):
    (tmp_path / "keys").write_text("sk-right")
    user = await open_playground(fake_pipelines.manifest(["thinker"]), keys=ApiKeys(tmp_path / "keys"))
    await sees(user.alert("This pipeline needs an API key."))
    await user.keyboard.type("sk-wrong\n")
    await sees(user.alert("The API key is not valid."))
    await user.keyboard.type(" sk-right ")
    await user.click(user.button("Use key"))
    await user.ask("hello")
    assert await user.timed_stages() == ["thinker"]
    assert [url for url in user.requests if "sk-" in url] == []

    async def is_withdrawn():
        async with user.pipeline.http.get(
            "/v1/models", headers={"Authorization": "Bearer sk-right"}
        ) as response:
            return response.status == 401

    (tmp_path / "keys").write_text("sk-next")
    await until(is_withdrawn)
    await user.ask("again")
    await expect(user.page.get_by_label("API key")).to_be_focused()
    await user.keyboard.type("sk-next\n")
    await expect(user.page.get_by_label("API key")).to_be_hidden()
    await user.click(user.button("Send again"))
    assert await user.timed_stages() == ["thinker"]
