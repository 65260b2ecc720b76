// Drives the inspector in headless Chromium, against the `refold` that REFOLD names.
import assert from "node:assert/strict";
import fs from "node:fs";
import { after, before, test } from "node:test";
import { eventually, startWorld } from "./world.mjs";

let world, link;
before(async () => {
  world = await startWorld();
  [link] = (await world.ui("--by", "clerk")).urls;
});
after(() => world.close());

const refund = (order, cents, reason) => ({ call: "shop__refund", args: { order, cents, reason } });
const refundsOf = (order) => world.effects().filter((effect) => effect.order === order);
const button = (within, name) => within.getByRole("button", { name, exact: true });
const needOf = (page, prompt) => page.locator(".need", { hasText: prompt });
const topOf = async (locator) => (await locator.boundingBox()).y;

/** Opens the inbox. The test fails at any console error, but for the browser's own notes of the refusals that it expects. */
async function open(t, { at = link, refusals, viewport } = {}) {
  const page = await world.browser.newPage({ viewport });
  page.setDefaultTimeout(60_000);
  const errors = [];
  page.on("pageerror", (error) => errors.push(error.message));
  page.on("console", (message) => message.type() === "error" && !refusals?.test(message.text()) && errors.push(message.text()));
  page.on("request", (request) => new URL(request.url()).origin !== new URL(at).origin && errors.push(`fetched ${request.url()}`));
  t.after(async () => {
    await page.close();
    assert.deepEqual(errors, []);
  });
  await page.goto(at);
  return page;
}

/** Goes from the list to the session that began with a prompt. */
async function openSession(page, prompt) {
  await page.keyboard.press("s");
  await page.waitForURL(/sessions$/);
  await page.getByRole("link", { name: prompt }).click();
  await page.getByRole("heading", { name: prompt }).waitFor();
  await page.waitForLoadState();
  return page.locator(".facts .id").innerText();
}

test("a turn is followed through a kill, and its refund is settled", async (t) => {
  const page = await open(t);
  let finish;
  const last = { say: "I could not confirm", until: new Promise((resolve) => (finish = resolve)), then: " the **refund**." };
  await world.prompt("The kettle broke", [{ call: "shop__lookup", args: { order: "K1" } }, refund("K1", 4500, "damaged"), last]);
  await openSession(page, "The kettle broke");
  await button(page, "Approve").click();
  await eventually(() => refundsOf("K1").length);
  await world.host.kill();
  await world.serve();

  await page.locator(".timeline li", { hasText: "Host died" }).waitFor();
  await page.locator(".draft", { hasText: "I could not confirm" }).waitFor();
  await page.getByLabel("It happened").check();
  const result = page.getByLabel("What came of it");
  await result.pressSequentially("refund 8");
  const top = await topOf(result);
  finish();
  await page.locator(".markdown strong", { hasText: "refund" }).waitFor();
  await button(page, "Fork after this turn").waitFor();
  assert.ok(Math.abs((await topOf(result)) - top) <= 1, "the field has moved");
  await page.keyboard.type("81\n");
  await page.getByText("clerk found that shop__refund happened: refund 881").waitFor();
  assert.equal(refundsOf("K1").length, 1);

  await page.getByRole("link", { name: "Step 3" }).click();
  await page.getByText("Look an order up before you refund it.").waitFor();
  await page.getByText("Its outcome is unknown").waitFor();
});

test("arguments are edited on a phone, and one that does not fit loses nothing", async (t) => {
  const page = await open(t, { refusals: /status of 422/, viewport: { width: 360, height: 700 } });
  await world.prompt("Refund the lamp", [refund("L1", 6000, "x".repeat(300))]);
  const need = needOf(page, "Refund the lamp");
  await need.getByText("Edit arguments").click();
  const args = need.getByLabel("Arguments, as JSON");
  await args.fill('{"order": "L1", "cents": "half"}');
  await button(need, "Approve as edited").click();
  await need.locator("textarea[aria-invalid] + .error", { hasText: "/cents" }).waitFor();
  assert.equal(await args.inputValue(), '{"order": "L1", "cents": "half"}');
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), "the page is wider than the phone");
  await args.fill('{"order": "L1", "cents": 3000}');
  await button(need, "Approve as edited").dblclick();
  await need.getByText("Approved, with your arguments.").waitFor();
  assert.deepEqual(await eventually(() => refundsOf("L1").length && refundsOf("L1")), [{ order: "L1", cents: 3000 }]);
});

test("a rejection tells the model why, and a stale page is told who decided", async (t) => {
  await world.prompt("Refund the rug", [refund("R1", 100)]);
  const stale = await open(t, { at: (await world.ui("--by", "manager")).urls[0], refusals: /status of 409/ });
  await needOf(stale, "Refund the rug").waitFor();
  await stale.route((url) => url.pathname === "/", () => {}); // It hears of no more changes.
  await stale.waitForRequest((request) => new URL(request.url()).pathname === "/");

  const page = await open(t);
  await needOf(page, "Refund the rug").getByLabel("Why it is rejected").fill("It is too late.");
  await button(needOf(page, "Refund the rug"), "Reject").click();
  await page.getByText("Rejected.").waitFor();
  await button(needOf(stale, "Refund the rug"), "Approve").click();
  await stale.getByText("clerk rejected the call: It is too late.").waitFor();
  assert.deepEqual(refundsOf("R1"), []);
});

test("questions are answered and declined, while others come and go", async (t) => {
  const page = await open(t);
  const ask = [{ call: "ask_user", args: { question: "Which colour?", options: ["Blue", "White"] } }];
  await world.prompt("First teapot", ask);
  await needOf(page, "First teapot").waitFor();
  await world.prompt("Second teapot", ask);
  const need = needOf(page, "Second teapot");
  await need.getByLabel("White").check();
  await need.getByLabel("Your answer").pressSequentially("if in");
  const top = await topOf(need);

  const other = await open(t);
  await button(needOf(other, "First teapot"), "Decline").click();
  await world.prompt("Third teapot", ask);
  await needOf(page, "First teapot").getByText("no longer waiting").waitFor();
  await needOf(page, "Third teapot").waitFor();
  assert.equal(await topOf(need), top);
  await page.keyboard.type(" stock\n");
  await need.getByText("Answered.").waitFor();
  await page.getByRole("button", { name: "Update the list" }).click();
  await needOf(page, "First teapot").waitFor({ state: "detached" });
  await openSession(page, "Second teapot");
  await page.getByText("White (if in stock)").waitFor();
});

test("a failed turn is retried, forked and exported", async (t) => {
  const page = await open(t);
  const replies = [{ status: 400, say: "The model is retired." }];
  await world.prompt("Change my address", replies);
  await needOf(page, "Change my address").getByText("The model is retired.").waitFor();
  replies[0] = { say: "It is changed." };
  await button(needOf(page, "Change my address"), "Retry").click();
  await page.getByText("A new turn carries this one on.").waitFor();
  const source = await openSession(page, "Change my address");
  await page.locator(".markdown", { hasText: "It is changed." }).waitFor();

  const [download] = await Promise.all([page.waitForEvent("download"), page.getByRole("link", { name: "Export" }).click()]);
  assert.equal(fs.readFileSync(await download.path(), "utf8"), await world.refold("export", source));
  await button(page, "Fork after this turn").first().click();
  await page.getByText(`This session was forked here from ${source}.`).waitFor();
  assert.equal(await page.getByText("It is changed.").count(), 0);
});

test("an ephemeral host's turn streams and is cancelled, and the page says when the host has gone", async (t) => {
  const host = await world.serveEphemeral();
  const page = await open(t, { at: host.urls[1], refusals: /net::ERR_/ });
  await page.getByText("Nothing needs a person").waitFor();
  await world.prompt("Tell a story", [{ say: "Once <b>upon</b>", until: new Promise(() => {}) }], { host });
  await openSession(page, "Tell a story");
  await page.locator(".draft", { hasText: "Once <b>upon</b>" }).waitFor();
  page.once("dialog", (dialog) => dialog.accept());
  await button(page, "Cancel turn").click();
  await page.locator(".turn > summary", { hasText: "cancelled" }).waitFor();
  assert.equal(await button(page, "Fork after this turn").count(), 0);
  await host.kill();
  await page.getByText("The inspector cannot be reached").waitFor();
});

test("the list offers new sessions without moving, and works by keys alone", async (t) => {
  await world.prompt("An old chat", []);
  const page = await open(t);
  await page.keyboard.press("s");
  const old = page.getByRole("link", { name: "An old chat" });
  const top = await topOf(old);
  await world.prompt("A new chat", []);
  await page.getByRole("button", { name: "Show 1 new" }).waitFor();
  assert.equal(await topOf(old), top);
  await page.keyboard.press("u");
  await page.keyboard.press("j");
  await page.keyboard.press("Enter");
  await page.getByRole("heading", { name: "A new chat" }).waitFor();
  await page.waitForLoadState();

  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.keyboard.press("t");
  assert.notEqual(await background(), light);
  await page.keyboard.press("e");
  assert.match(await page.locator("time").first().evaluate((time) => getComputedStyle(time, "::after").content), /\d\d:\d\d:\d\d\.\d{3} UTC/);
  await page.keyboard.press("/");
  await page.keyboard.type("OLD CHAT\n");
  await page.waitForURL(/sessions\?q=OLD\+CHAT$/);
  assert.deepEqual(await page.locator(".sessions .what a").allInnerTexts(), ["An old chat"]);
});

test("a result of 10 MiB leaves the page small, and a deleted session says so", async (t) => {
  const page = await open(t, { refusals: /status of 404/ });
  await world.prompt("Dump it all", [{ call: "shop__lookup", args: { order: "huge" } }]);
  const session = await openSession(page, "Dump it all");
  await page.locator(".cut").waitFor();
  assert.ok((await page.content()).length < 100_000);
  await page.locator(".turn > summary", { hasText: "completed" }).waitFor();
  await world.host.kill();
  await world.refold("rm", "--yes", session);
  await page.getByText("This session is not here. It has been deleted").waitFor();
  await world.serve();
});

test("a viewer who may only look has no button, and gets charts", async (t) => {
  await world.prompt("Refund the vase", [refund("V1", 100)]);
  const page = await open(t, { at: (await world.ui("--read-only")).urls[0] });
  await needOf(page, "Refund the vase").waitFor();
  await page.locator(".chart", { hasText: "Tokens" }).waitFor();
  assert.equal(await page.locator("button").count(), 0);
});
