// Plays a refund whose host is killed, and pictures every page: REFOLD=/path/to/refold node screenshots.mjs DIRECTORY
// docs/inspector.png is its session-light.png, after pngquant.
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { eventually, startWorld } from "./world.mjs";

const world = await startWorld({ paceMs: 900 });
try {
  const [link] = (await world.ui("--by", "on-call")).urls;
  const page = await world.browser.newPage();
  const refund = (order, cents, reason) => ({ call: "shop__refund", args: { order, cents, reason } });
  await page.goto(link);
  await world.prompt("My kettle came broken. Please refund order A1.", [
    { call: "shop__lookup", args: { order: "A1" } },
    refund("A1", 4500, "damaged"),
    { say: "I asked for a refund of **$45.00**, but got no confirmation. Our staff will check it." },
  ]);
  await page.getByRole("button", { name: "Approve" }).click();
  await eventually(() => world.effects().length);
  await world.host.kill();
  await sleep(2000);
  await world.serve();
  await sleep(2000);
  await world.prompt("Where is order B7?", [{ call: "shop__lookup", args: { order: "B7" } }, { say: "It was delivered." }], { tenant: "south" });
  await world.prompt("The toaster of order B2 smokes. I want my money back.", [refund("B2", 3000, "It smokes when it is first used.")]);
  await world.prompt("Exchange my teapot, please.", [{ call: "ask_user", args: { question: "Which colour should the new one have?", options: ["Blue", "White"] } }]);
  await world.prompt("Can I change my address?", [{ status: 400, say: "This model has been retired." }], { tenant: "south" });
  await sleep(4000);
  await world.prompt("Do you ship abroad?", [{ status: 503, headers: { "retry-after": "90" }, say: "Overloaded." }]);
  await sleep(1000);

  const { origin } = new URL(link);
  await page.goto(`${origin}/sessions?q=broken`);
  const session = await page.getByRole("link", { name: "My kettle" }).evaluate((a) => a.href);
  await page.goto(session);
  const step = await page.getByRole("link", { name: "Step 3" }).evaluate((a) => a.href);
  const pages = { inbox: origin, sessions: `${origin}/sessions`, session, step, events: `${session}/events`, missing: `${origin}/sessions/gone` };
  const looks = { light: [1280, "light"], dark: [1280, "dark"], phone: [390, "light"] };
  for (const [look, [width, colorScheme]] of Object.entries(looks)) {
    await page.setViewportSize({ width, height: 600 });
    await page.emulateMedia({ colorScheme });
    for (const [name, address] of Object.entries(pages)) {
      await page.goto(address);
      if (name === "inbox") await page.locator(".chart").first().waitFor();
      await page.screenshot({ path: path.join(process.argv[2], `${name}-${look}.png`), fullPage: true });
    }
  }
} finally {
  await world.close();
}
