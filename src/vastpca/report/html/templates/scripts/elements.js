// Builds elements and words. Text always goes in as text nodes, so no name can become markup.

const byId = (id) => document.getElementById(id);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  return show(node, children);
}

const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Replace the children of a node. Lists are flattened, and what is false or empty is left out. */
function show(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return node;
}

const button = (label, click) => html("button", { type: "button", click }, label);
const caption = (...text) => html("p", { class: "caption" }, text);

function copyButton(label, text) {
  return button(label, async ({ target }) => {
    try {
      await navigator.clipboard.writeText(text());
      target.textContent = "Copied";
    } catch {
      // A page that is served over plain HTTP has no clipboard.
      download("copied.txt", text(), "text/plain");
    }
    setTimeout(() => (target.textContent = label), 1500);
  });
}

/** Text for a terminal, beside a button that copies it. */
const commandLine = (text) =>
  html("div", { class: "command" }, html("code", {}, text), copyButton("Copy", () => text));

function download(name, content, type) {
  const href = URL.createObjectURL(new Blob([content], { type }));
  html("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

const grouped = (number) => number.toLocaleString("en-US");
const counted = (number, noun) => `${grouped(number)} ${noun}${number === 1 ? "" : "s"}`;
const rounded = (number, digits = 3) => String(Number(number.toPrecision(digits)));
const percent = (share) => `${rounded(100 * share, share > 0.99 ? 4 : 2)}%`;

/** A label on one line that an SVG file can hold. A long one loses its middle. */
function short(label, limit = 32) {
  const letters = [...label.replace(/[\p{Cc}\p{Cs}\p{Cn}]/gu, " ")];
  if (letters.length > limit) letters.splice(limit / 2, letters.length - limit + 1, "…");
  return letters.join("");
}
