// Every page works without this. It adds keys, local times, and updates.
"use strict";

const isTyping = () => document.activeElement?.matches("input, select");

// By a key's place, not its letter, so that they work on an Arabic keyboard too.
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat || isTyping()) return;
  const target = event.code && document.querySelector(`[data-keys~="${event.code}"]`);
  if (!target) return;
  event.preventDefault();
  target.matches("input") ? target.select() : target.click();
});
addEventListener("click", (event) => event.target.closest("[data-back]") && history.back());
// A page that the browser kept would not show the label that was given since.
addEventListener("pageshow", (event) => event.persisted && location.reload());
addEventListener("change", (event) => event.target.matches("select") && event.target.form.submit());

function showLocalTimes() {
  const style = {
    ...{ day: "numeric", month: "short", year: "numeric" },
    ...{ hour: "2-digit", minute: "2-digit", hourCycle: "h23", timeZoneName: "short" },
  };
  for (const time of document.querySelectorAll("time")) {
    time.textContent = new Date(time.dateTime).toLocaleString("en-GB", style);
  }
}

// An update would close an open list, or drop what is being copied.
const isChoosing = () =>
  document.activeElement?.matches("select") || !(isTyping() || getSelection().isCollapsed);

function replaceKeepingState(main, next) {
  const folds = [...main.querySelectorAll("details")];
  next.querySelectorAll("details").forEach((fold, n) => (fold.open = folds[n]?.open ?? fold.open));
  const focused = main.contains(document.activeElement) ? document.activeElement : null;
  const key = (each) => each.getAttribute("href") ?? each.name ?? each.textContent;
  const twin = focused && [...next.querySelectorAll(focused.tagName)].find((each) => key(each) === key(focused));
  // The very same field, so that what is typed in it stays.
  const kept = twin && focused.matches("input") ? (twin.replaceWith(focused), focused) : twin;
  main.replaceWith(next);
  kept?.focus({ preventScroll: true });
}

async function keepUpToDate() {
  let shown = null;
  for (let main; (main = document.querySelector("main[data-refresh]")); ) {
    await new Promise((wake) => setTimeout(wake, 1000 * main.dataset.refresh));
    if (document.hidden || isChoosing()) continue;
    const response = await fetch(location.href).catch(() => null);
    document.body.classList.toggle("stale", !response?.ok);
    const text = response?.ok ? await response.text() : shown;
    if (text === shown || isChoosing()) continue;
    const page = new DOMParser().parseFromString((shown = text), "text/html");
    replaceKeepingState(main, page.querySelector("main"));
    document.title = page.title;
    showLocalTimes();
  }
}

showLocalTimes();
keepUpToDate();
