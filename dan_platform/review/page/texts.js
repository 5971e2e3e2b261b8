// What both pages share. Text from the study is only ever added as text nodes.

const RIGHT_TO_LEFT = /[\p{sc=Arabic}\p{sc=Hebrew}\p{sc=Syriac}\p{sc=Thaana}\p{sc=Nko}\p{sc=Adlam}]/u;
const WIDEST_DRAWING = 130;
const FENCE = /^\s*(?:```|~~~)/;

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  for (const child of children) node.append(child);
  return node;
}

// A browser goes by the first letter, so one foreign word at the start would turn a whole line round.
function directionOf(text) {
  const words = text.match(/[\p{L}\p{M}]+/gu) ?? [];
  const backward = words.filter((word) => RIGHT_TO_LEFT.test(word)).length;
  return 2 * backward === words.length ? "auto" : 2 * backward > words.length ? "rtl" : "ltr";
}

// A longer line is prose or code and no drawing, so it wraps.
function fit(fence, line) {
  const columns = line.length > WIDEST_DRAWING ? 0 : line.length;
  fence.style.setProperty("--columns", Math.max(columns, fence.style.getPropertyValue("--columns"), 1));
}

function paragraph(spans) {
  const lines = [[]];
  for (const [text, look] of spans) {
    for (const piece of text.match(/[^\n]*\n|[^\n]+/g) ?? []) {
      lines.at(-1).push([piece, look]);
      if (piece.endsWith("\n")) lines.push([]);
    }
  }
  const node = element("p");
  let fence = null;
  for (const pieces of lines) {
    const line = element("span", "line");
    for (const [text, look] of pieces) {
      line.append(look === "plain" ? text : element(look === "note" ? "bdi" : "mark", look, text));
    }
    const written = pieces.map(([text, look]) => (look === "note" ? "" : text)).join("");
    const opens = !fence && FENCE.test(written);
    if (opens) fence = node.appendChild(element("code", "fenced"));
    line.dir = fence ? "ltr" : directionOf(written);
    (fence ?? node).append(line);
    if (fence) fit(fence, written);
    if (!opens && FENCE.test(written)) fence = null;
  }
  return node;
}

export function panelOf({ heading, spans, is_folded }) {
  if (is_folded) return element("details", "", element("summary", "", heading), paragraph(spans));
  const look = heading.startsWith("Reply") ? "reply" : "";
  return element("article", look, element("h2", "", heading), paragraph(spans));
}

// A file's lines are often wrapped for an editor, which reads badly in a narrow column.
export function guidanceOf([heading, text]) {
  const unwrapped = text.trim().replace(/(?<=[^\n]{60})\n[ \t]*(?![\s*•#-]|\d+[.)])/g, " ");
  return element("section", "", element("h2", "", heading), paragraph([[unwrapped, "plain"]]));
}

export function tell(message) {
  const line = document.getElementById("error");
  line.textContent = message && `${message[0].toUpperCase()}${message.slice(1).replace(/\.?$/, ".")}`;
  line.hidden = !message;
}

export async function ask(path, body) {
  const response = await fetch(path, body && { method: "POST", body: JSON.stringify(body) }).catch(() => {
    throw new Error("the server does not answer; if it has stopped, start dan review again and open its new address");
  });
  const result = await response.json().catch(() => ({ error: "the server's answer cannot be read; reload the page" }));
  if (result.error) throw Object.assign(new Error(result.error), { status: response.status });
  return result;
}
