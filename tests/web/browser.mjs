// Uses the page as a person would. Run by browser.rs.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { launch } from "./chromium.mjs";

const [link = "", markup = "", release = ""] = process.argv.slice(2);
const { origin } = new URL(link);
const DESKTOP = { width: 1280, height: 800 };
const PHONE = { width: 375, height: 740 };

const browser = await launch();
const page = await browser.newPage({ viewport: DESKTOP });
page.setDefaultTimeout(120_000);
/** @type {string[]} */
const faults = [];
page.on("pageerror", (error) => faults.push(error.message));
page.on("dialog", (dialog) => faults.push(`dialog: ${dialog.message()}`));
page.on("console", (message) => /Content Security|Trusted/.test(message.text()) && faults.push(message.text()));
page.on("request", (request) => request.url().startsWith(origin) || faults.push(`fetched ${request.url()}`));

/** @param {string} name */
const press = (name) => page.getByRole("button", { name, exact: true }).click();
/**
 * @param {string} selector
 * @param {string} hasText
 */
const see = (selector, hasText) => page.locator(selector, { hasText }).first().waitFor();

/** @param {string} step */
async function look(step) {
  assert.equal(await page.locator("main img, #notices img, b:text-is('bold')").count(), 0, "markup stays text");
  for (const [name, viewport] of Object.entries({ phone: PHONE, desktop: DESKTOP })) {
    await page.setViewportSize(viewport);
    await page.waitForFunction((width) => document.documentElement.scrollWidth <= width, viewport.width);
    const folder = process.env.MIDWATCH_SCREENSHOTS;
    for (const colorScheme of folder ? /** @type {const} */ (["dark", "light"]) : []) {
      await page.emulateMedia({ colorScheme });
      await page.screenshot({ path: `${folder}/${step}-${name}-${colorScheme}.png` });
    }
  }
}

try {
  await page.goto(origin);
  await see("h2", "Sign in");
  await page.goto(link);
  await see(".row", "Count");
  assert.doesNotMatch(page.url(), /token/);

  await see(".log", "299999\n300000");
  const firstLine = async () => Number((await page.locator(".log pre").first().textContent())?.split("\n")[1]);
  for (let turn = 0; turn < 14; turn++) {
    const before = await firstLine();
    await press("Show earlier");
    await page.locator(".log > button:enabled").waitFor();
    assert.ok((await firstLine()) < before);
  }
  assert.ok(((await page.locator(".log").textContent()) ?? "").length < 700_000, "the log is a window");
  await press("Follow the end");
  await see(".log", "299999\n300000");

  await press("New task");
  await page.getByLabel("What should be done?").fill(`Write ${markup}`);
  await page.getByLabel("Verify command").fill("test -s '<i>.txt'");
  await page.getByLabel("Budget in dollars").fill("lots");
  await press("Add to the queue");
  await see("#add-problem", "not an amount of dollars");
  await look("form");
  await page.getByLabel("Budget in dollars").fill("1");
  await press("Add to the queue");

  await see("#task h2", markup);
  await see(".log .dim", markup);
  await see(".log", "work-began");
  await see(".row[aria-current]", "running");
  await page.getByLabel("Reply, or steer it").fill("half a thought");
  writeFileSync(release, "");
  await see(".question", "printf");
  assert.equal(
    await page.getByLabel("Reply, or steer it").inputValue(),
    "half a thought",
    "a refresh keeps what is typed",
  );
  await see(".row[aria-current]", "asks you");
  assert.equal(await page.title(), "(1) midwatch");
  await look("question");
  await press("Approve");

  await see(".result", markup);
  await see(".log", "verify passed");
  await press("Changes 1");
  await see(".file summary", "<i>.txt");
  await see(".added", markup);
  await press("Comment on line 1");
  await page.getByPlaceholder("Comment on line 1").fill(`Why ${markup}?`);
  await press("Comment");
  await see(".file .comment", markup);
  await look("review");

  await page.setViewportSize(PHONE);
  await press("Accept into main");
  await see(".notice", "merged into main");
  await page.getByRole("link", { name: "All tasks" }).click();
  await see(".row", "accepted");
  await see(".stint", markup);
  await look("board");
  assert.deepEqual(faults, []);
} finally {
  await browser.close();
}
