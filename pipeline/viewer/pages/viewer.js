// Follows the run, opens evidence and takes keys. The server draws everything; no text becomes markup here.
"use strict";

const REST = 40; // times as long as the last answer took, so that a page never loads the store
const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

function say(words, kind) {
  Object.assign(one("#pulse"), { textContent: words, className: kind });
}

async function fetched(address) {
  const answer = await fetch(address);
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  if (answer.status >= 500 || !one("main", page)) throw new Error(one("#problem", page)?.textContent ?? "");
  return page;
}

// Following

const drawn = new Map(all("[data-live]").map((part) => [part.id, part.outerHTML]));
const follows = () => one("main").hasAttribute("data-follow");

function swap(page) {
  const [main, fresh] = [one("main"), one("main", page)];
  const ids = (within) => all("[data-live]", within).map((part) => part.id).join();
  if (ids(main) !== ids(fresh)) return location.reload();
  main.toggleAttribute("data-follow", fresh.hasAttribute("data-follow"));
  for (const part of all("[data-live]", fresh)) {
    const old = document.getElementById(part.id);
    if (drawn.get(part.id) === part.outerHTML) continue;
    if (!getSelection().isCollapsed && getSelection().containsNode(old, true)) {
      main.toggleAttribute("data-follow", true); // the reader is copying from it, so it changes later
      continue;
    }
    drawn.set(part.id, part.outerHTML);
    all("details", old).forEach((each, at) => all("details", part)[at]?.toggleAttribute("open", each.open));
    const focused = old.contains(document.activeElement) && document.activeElement.getAttribute("href");
    const scrolled = old.scrollTop;
    old.replaceWith(part);
    part.scrollTop = scrolled;
    if (focused) all("a", part).find((link) => link.getAttribute("href") === focused)?.focus({ preventScroll: true });
  }
  showOpenScore();
}

async function follow() {
  let took = 0;
  say(follows() ? "live" : "", "live");
  while (follows()) {
    const pause = one("[data-hurry]") ? 700 : Math.min(Math.max(2000, REST * took), 20000);
    await new Promise((wake) => setTimeout(wake, pause));
    if (document.hidden) await new Promise((wake) => document.addEventListener("visibilitychange", wake, { once: true }));
    const started = performance.now();
    try {
      swap(await fetched(location.href));
      took = performance.now() - started;
      if (!one("#pulse.unsaved")) say(follows() ? "live" : "", "live");
    } catch (error) {
      say(`Not updating. ${error instanceof TypeError ? "The viewer does not answer." : error.message}`, "down");
    }
  }
}

// A group's rollouts

const chosen = () => one(".rollout.chosen");
const openScore = () => new URL(location).searchParams.get("score");
const scoreLinks = () => all("a.score", chosen());
let latestEvidence;

function showOpenScore() {
  for (const link of all("a.score")) {
    link.classList.toggle("open", link.dataset.score === openScore() && chosen().contains(link));
  }
}

async function openEvidence(address, record = "pushState") {
  history[record](null, "", address);
  showOpenScore();
  const asked = (latestEvidence = location.href);
  if (!openScore()) return void (one("#evidence").hidden = true);
  const part = await fetched(asked).then((page) => one("#evidence", page), () => null);
  if (asked !== latestEvidence) return;
  if (!part) return location.reload();
  one("#evidence").replaceWith(part);
  chosen().scrollIntoView({ block: "nearest" });
}

function choose(rollout, withEvidence = true) {
  if (!rollout || rollout === chosen()) return;
  chosen()?.classList.remove("chosen");
  rollout.classList.add("chosen");
  const address = new URL(location);
  address.searchParams.set("position", rollout.dataset.position);
  if (withEvidence) openEvidence(address, "replaceState");
}

function move(by) {
  const links = all("table a.main");
  if (!chosen()) return links[Math.max(0, links.indexOf(document.activeElement) + by)]?.focus();
  choose(by > 0 ? chosen().nextElementSibling : chosen().previousElementSibling);
  chosen().scrollIntoView({ block: "nearest" });
}

let marking = Promise.resolve(); // one at a time, so that the last key pressed is the one stored

function mark(rollout, value) {
  if (!rollout) return;
  const body = new URLSearchParams({ rollout: rollout.dataset.rollout, mark: value });
  marking = marking.then(async () => {
    const answer = await fetch("mark", { method: "POST", body, keepalive: true }).catch(() => null);
    if (answer?.ok) {
      rollout.dataset.mark = value;
      return one("#pulse.unsaved") && say("", "");
    }
    const why = !answer ? "The viewer does not answer." : answer.status === 401 ? "Sign in again." : await answer.text();
    say(`The mark was not saved. ${why}`, "down unsaved");
  });
}

function nextEvidence() {
  const links = chosen() ? scoreLinks() : [];
  links[(links.findIndex((link) => link.dataset.score === openScore()) + 1) % links.length]?.click();
}

const KEYS = {
  j: () => move(1),
  k: () => move(-1),
  r: () => mark(chosen(), "right"),
  w: () => mark(chosen(), "wrong"),
  u: () => mark(chosen(), "none"),
  e: nextEvidence,
  "/": () => one("input[name=text]")?.select(),
};

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, select")) return void (event.key === "Escape" && event.target.blur());
  const link = all("[data-key]").find((each) => each.dataset.key === event.key && !each.closest("[hidden]"));
  const action = link ? () => marking.then(() => link.click()) : KEYS[event.key];
  if (!action) return;
  event.preventDefault();
  action();
});

document.addEventListener("click", (event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  const near = (selector) => event.target.closest(selector);
  choose(near(".rollout"), !near("[data-evidence]"));
  if (near("[data-evidence]")) {
    event.preventDefault();
    openEvidence(near("[data-evidence]").href);
  } else if (near("[data-set]")) {
    const value = near("[data-set]").dataset.set;
    mark(chosen(), chosen().dataset.mark === value ? "none" : value);
  } else if (near("[data-back]") && history.length > 1) {
    event.preventDefault();
    history.back();
  } else if (near(".rows tr") && !near("a") && getSelection().isCollapsed) {
    one("a.main", near("tr"))?.click();
  }
});

addEventListener("popstate", () => {
  if (!chosen()) return;
  const position = new URL(location).searchParams.get("position");
  choose(all(".rollout").find((each) => each.dataset.position === position), false);
  openEvidence(location.href, "replaceState");
});

// Filters and curves

for (const form of all("form.filters")) {
  form.addEventListener("change", (event) => event.target.matches("select") && form.requestSubmit());
  form.addEventListener("formdata", ({ formData }) => {
    for (const [name, value] of [...formData]) if (!value) formData.delete(name);
  });
}

document.addEventListener("pointerover", (event) => {
  const [chart, point] = [event.target.closest(".chart"), event.target.closest(".chart a")];
  for (const output of all(".chart output[data-last]")) output.textContent = output.dataset.last;
  if (!point) return;
  const output = one("output", chart);
  output.dataset.last ??= output.textContent;
  output.textContent = point.getAttribute("aria-label");
});

showOpenScore();
if (new URL(location).searchParams.has("position")) chosen()?.scrollIntoView({ block: "nearest" });
follow();
