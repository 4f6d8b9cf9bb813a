import { addressOf, watch } from "../api.js";
import { h, show } from "../dom.js";
import { age, money } from "../format.js";
import { button, card, empty, failure, heading, notice, table, waiting } from "../parts.js";
import create from "./create.js";
import { changeButtons, NOUNS, obstacles, sshButton, stateBadge } from "./machine_actions.js";

const TITLES = { tpu: "TPUs", queued: "Queued resources", vm: "VMs" };
const keyOf = (machine) => `${addressOf(machine)}/${machine.created}`;

export default function ({ signal }) {
  const page = h("div");
  const lists = {};
  const ticked = new Set();

  function tickBox(machine) {
    const onchange = ({ target }) => draw(target.checked ? ticked.add(keyOf(machine)) : ticked.delete(keyOf(machine)));
    return h("input", { type: "checkbox", "aria-label": `Select ${machine.name}`, checked: ticked.has(keyOf(machine)), onchange });
  }

  const columns = [
    [h("span.unseen", "Select"), tickBox, "tick"],
    ["Name", (each) => h("a", { href: `#/cloud/${addressOf(each)}` }, each.name), "main"],
    ["State", stateBadge, "state"],
    ["Type", (each) => [each.accelerator ?? "—", each.spot && h("span.muted", " spot")], "type.wide"],
    ["Zone", (each) => each.zone, "zone.wide"],
    ["Age", (each) => age(each.created), "number.figure.wide"],
    ["Cost since start", (each) => each.kind === "queued" ? "—" : h("span", { title: each.hourly_cost != null && `${money(each.hourly_cost)} an hour now` }, money(each.cost)), "number.figure"],
    [h("span.unseen", "Actions"), (each) => sshButton(each, "quiet"), "number"],
  ];

  function section(kind) {
    const list = lists[kind];
    if (!list || list instanceof Error) return card(TITLES[kind], list ? failure(list) : waiting("Asking Google…"));
    return card(TITLES[kind], list.warnings.map(notice), list.resources.length ? table(TITLES[kind], columns, list.resources, keyOf)
      : h("p.padded.muted", "None in any zone. ", button(`Create a ${NOUNS[kind]}`, () => create(kind, list.project), "link")));
  }

  function draw() {
    const answers = Object.keys(TITLES).flatMap((kind) => lists[kind] ?? []);
    if (answers.length === 3 && answers.every((each) => each instanceof Error && each.message === answers[0].message)) {
      return show(page, heading("Cloud"), card(null, empty("Google Cloud cannot be used yet",
        "The console uses gcloud's login and project: `gcloud auth login`, then `gcloud config set project PROJECT`."), failure(answers[0])));
    }
    const machines = answers.flatMap((each) => each.resources ?? []);
    const chosen = machines.filter((each) => ticked.has(keyOf(each)));
    const project = answers.find((each) => each.project)?.project;
    const hourly = machines.reduce((sum, each) => sum + each.hourly_cost, 0);
    const unpriced = machines.some((each) => each.hourly_cost == null);
    show(page,
      heading("Cloud", project ? `${project} · ${unpriced ? "over " : ""}${money(hourly)} an hour at list prices` : "Google Cloud", button("Create", () => create("tpu", project), "primary")),
      h("div.selection", h("div.actions", changeButtons(chosen, () => draw(ticked.clear()))), obstacles(chosen)),
      Object.keys(TITLES).map(section));
  }

  for (const kind in TITLES) {
    const take = (answer) => draw((lists[kind] = answer));
    watch(signal, `/api/cloud/${kind}`, take, take);
  }
  draw();
  return page;
}
