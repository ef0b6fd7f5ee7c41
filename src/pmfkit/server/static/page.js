// Ids and titles reach the page only as text nodes and attribute values, never as markup.

const $ = (id) => document.getElementById(id);
const ratings = new Map(); // By item: { item, title, rating }.
let info;
let token = "";
let matches = [];

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

const label = (row) => row.title ?? row.item;
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const short = (rating) => String(Number(rating.toPrecision(6)));
const span = () => info.choices.at(-1) - info.choices[0] || 1;
const decimals = () => Math.min(Math.max(0, 1 - Math.floor(Math.log10(span() / 2))), 20);
const fixed = (rating, more = 0) => rating.toFixed(decimals() + more);

async function ask(path, body, signal) {
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal });
  if (response.status === 401) {
    $("unlock").hidden = false;
    $("token").focus();
    throw new Error(token ? "That is not the server's token." : "");
  }
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

// A new call cancels the one before, so that a slow answer cannot overwrite a later one.
function latest(action) {
  let controller;
  return async () => {
    controller?.abort();
    const { signal } = (controller = new AbortController());
    try {
      await action(signal);
      $("problem").textContent = "";
    } catch (error) {
      if (signal.aborted) return;
      $("problem").textContent = error instanceof TypeError ? "The server does not answer." : error.message;
    }
  };
}

// One tab stop for each item. Arrows move among its buttons, and pressing the chosen one takes the rating back.
function rater(row) {
  const given = ratings.get(row.item)?.rating;
  const buttons = info.choices.map((choice) => {
    const button = element("button", "", info.has_ratings ? short(choice) : "Pick");
    button.setAttribute("aria-pressed", choice === given);
    button.tabIndex = choice === (given ?? info.choices.at(-1)) ? 0 : -1;
    button.onclick = () => rate(row, choice === given ? undefined : choice);
    return button;
  });
  const group = element("div", "rater", ...buttons);
  group.setAttribute("role", "toolbar");
  group.setAttribute("aria-label", `${info.has_ratings ? "Rate" : "Pick"} ${label(row)}`);
  group.onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (step) buttons[buttons.indexOf(event.target) + step]?.focus();
  };
  return group;
}

function entry(row, ...details) {
  return element("li", "", element("bdi", "title", label(row)), ...details, rater(row));
}

// Whoever is on the keyboard keeps their place in a list that is drawn again.
function fill(list, entries) {
  const focused = document.activeElement;
  const row = [...list.children].findIndex((child) => child.contains(focused));
  const column = [...focused.parentElement.children].indexOf(focused);
  list.replaceChildren(...entries);
  if (row < 0) return;
  const next = (entries[row] ?? entries.at(-1))?.querySelectorAll("button")[column];
  (next ?? $("search")).focus({ preventScroll: true });
}

function interval(row) {
  const place = (rating) => Math.min(Math.max((rating - info.choices[0]) / span(), 0), 1) * 100;
  const band = element("span", "band");
  const dot = element("span", "dot");
  Object.assign(band.style, { left: `${place(row.low)}%`, right: `${100 - place(row.high)}%` });
  dot.style.left = `${place(row.prediction)}%`;
  return element(
    "div",
    "interval",
    element("strong", "", fixed(row.prediction)),
    element("span", "track", band, dot),
    element("span", "hint", `${fixed(row.low)} to ${fixed(row.high)}`),
  );
}

function reasons(row) {
  const lines = row.because.flatMap((reason) => {
    const title = element("bdi", "", reason.rated_title ?? reason.rated_item);
    if (!info.has_ratings) return reason.similarity > 0 ? element("p", "", "Like your pick ", title) : [];
    const size = fixed(Math.abs(reason.effect), 1);
    if (!Number(size)) return [];
    const effect = reason.effect > 0 ? element("b", "up", `+${size}`) : element("b", "down", `−${size}`);
    return element("p", "", effect, ` from your ${short(reason.rating)} for `, title);
  });
  return element("div", "reasons", ...lines);
}

function drawRatings() {
  fill($("matches"), matches.map((row) => entry(row)));
  fill($("rated"), [...ratings.values()].reverse().map((row) => entry(row)));
  $("mine").hidden = !ratings.size;
}

function rate(row, rating) {
  if (rating === undefined) ratings.delete(row.item);
  else ratings.set(row.item, { item: row.item, title: row.title, rating });
  drawRatings();
  recommend();
}

const search = latest(async (signal) => {
  const q = $("search").value.trim();
  matches = (await ask(`search?${new URLSearchParams({ q, n: 6 })}`, undefined, signal)).items;
  $("found").textContent = !q ? "The most popular" : matches.length ? "Best matches" : "No title has those words.";
  drawRatings();
});

const recommend = latest(async (signal) => {
  const given = Object.fromEntries([...ratings.values()].map((row) => [row.item, row.rating]));
  const body = { ratings: given, by: $("by").value, explain: info.has_ratings ? 2 : 1 };
  const { items } = await ask("recommend_for", body, signal);
  const noun = info.has_ratings ? "rating" : "pick";
  const basis = ratings.size ? `From your ${counted(ratings.size, noun)}.` : "For anyone, until you give it a start.";
  const legend = info.has_ratings ? " The dot is your predicted rating, and the band its 90% interval." : "";
  $("basis").textContent = items.length ? basis + legend : "There is nothing left to recommend.";
  $("peek").textContent = ratings.size && items.length ? `↓ First for you: ${label(items[0])}` : "";
  fill($("list"), items.map((row) => entry(row, info.has_ratings ? interval(row) : "", reasons(row))));
});

const start = latest(async (signal) => {
  info = await ask("info", undefined, signal);
  const data = counted(info.ratings, info.has_ratings ? "rating" : "pick");
  $("about").textContent = `${data} by ${counted(info.users, "user")} of ${counted(info.items, "item")}`;
  if (!info.has_ratings) {
    $("find-heading").textContent = "Pick a few that you like";
    $("mine-heading").textContent = "Your picks";
  }
  $("by").hidden = !info.has_ratings;
  $("unlock").hidden = true;
  document.querySelector("main").hidden = false;
  $("search").focus();
  search();
  recommend();
});

$("search").oninput = search;
$("by").onchange = recommend;
$("clear").onclick = () => {
  ratings.clear();
  $("search").focus();
  drawRatings();
  recommend();
};
$("unlock").onsubmit = (event) => {
  event.preventDefault();
  token = $("token").value;
  start();
};
start();
