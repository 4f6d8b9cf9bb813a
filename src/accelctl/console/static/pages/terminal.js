// A shell on one worker.

import { addressOf, get, secret } from "../api.js";
import { h, show } from "../dom.js";
import { button, failure, waiting } from "../parts.js";
import { FitAddon } from "../vendor/xterm-addon-fit/addon-fit.mjs";
import { Terminal } from "../vendor/xterm/xterm.mjs";

const stylesheet = new Promise((onload) => document.head.append(h("link", { rel: "stylesheet", href: "/static/vendor/xterm/xterm.css", onload })));

/**
 * xterm.js writes <style> elements and style attributes, both of which the content security policy forbids. Until the
 * returned function is called, new elements make the same changes through the CSS object model, which it allows.
 */
function divertInlineStyles() {
  document.createElement = (tag) => {
    const element = Document.prototype.createElement.call(document, tag === "style" ? "template" : tag);
    if (tag === "style") {
      const sheet = new CSSStyleSheet();
      document.adoptedStyleSheets = [...document.adoptedStyleSheets, sheet];
      Object.defineProperty(element, "textContent", { set: (rules) => sheet.replaceSync(rules) });
    }
    element.setAttribute = (name, value) => (name === "style" ? (element.style.cssText = value) : Element.prototype.setAttribute.call(element, name, value));
    return element;
  };
  return () => {
    delete document.createElement;
    document.adoptedStyleSheets = [];
  };
}

/** A queued resource's workers are those of its first TPU. */
async function workerCount({ workers, nodes, zone }) {
  if (workers) return workers;
  const listed = await get("/api/cloud/tpu").catch(() => null);
  return listed?.resources.find((each) => each.name === nodes[0] && each.zone === zone)?.workers || 1;
}

export default async function (machine) {
  const [workers] = await Promise.all([workerCount(machine), stylesheet]);
  if (document.querySelector(".terminal-window")) return;
  const [screen, status] = [h("div.screen"), h("div")];
  const worker = h("select", { "aria-label": "Worker", onchange: connect },
    Array.from({ length: workers }, (_, number) => h("option", { value: number }, `Worker ${number}`)));
  const leave = button("Close", () => box.close());
  const box = h("dialog.terminal-window", { "aria-label": `Terminal on ${machine.name}`, oncancel: (event) => screen.contains(document.activeElement) && event.preventDefault() },
    h("header", h("h2", machine.name), worker, h("small.end", "Shift+Esc leaves the terminal"), leave), status, screen);
  document.body.append(box);
  box.showModal();

  const restoreStyles = divertInlineStyles();
  const fit = new FitAddon();
  const terminal = new Terminal({
    fontSize: 13, theme: { background: "#11141b", foreground: "#dde1ea" },
    fontFamily: getComputedStyle(box).getPropertyValue("--mono"),
  });
  let socket;
  const send = (data) => socket?.readyState === WebSocket.OPEN && socket.send(data);
  const sendSize = () => send(JSON.stringify({ rows: terminal.rows, columns: terminal.cols }));

  function hangUp() {
    if (socket) socket.onmessage = socket.onclose = null;
    socket?.close();
  }

  function connect() {
    hangUp();
    terminal.reset();
    terminal.focus();
    show(status, waiting(`Logging in to worker ${worker.value}…`));
    let last = { error: "the connection was lost." };
    socket = new WebSocket(`ws://${location.host}/api/terminal/${addressOf(machine)}/${worker.value}`, ["accelctl", `secret.${secret()}`]);
    socket.binaryType = "arraybuffer";
    socket.onopen = sendSize;
    socket.onmessage = ({ data }) => {
      if (typeof data === "string") return (last = JSON.parse(data));
      show(status);
      terminal.write(new Uint8Array(data));
    };
    socket.onclose = () => show(status, last.error && failure(new Error(last.error), false),
      h("p.padded", !last.error && `The session ended with exit code ${last.exit_code}. `, button("Connect again", connect, "link")));
  }

  terminal.loadAddon(fit);
  terminal.open(screen);
  terminal.onData((text) => send(new TextEncoder().encode(text)));
  terminal.onBinary((text) => send(Uint8Array.from(text, (each) => each.charCodeAt(0))));
  terminal.onResize(sendSize);
  terminal.attachCustomKeyEventHandler((event) => {
    if (event.key !== "Escape" || !event.shiftKey) return true;
    event.preventDefault();
    leave.focus();
    return false;
  });
  const sizes = new ResizeObserver(() => fit.fit());
  sizes.observe(screen);
  box.onclose = () => {
    hangUp();
    sizes.disconnect();
    terminal.dispose();
    restoreStyles();
    box.remove();
  };
  connect();
}
