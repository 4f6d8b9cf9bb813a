import { get, path } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { empty, heading, live, sentence } from "../parts.js";

const STATES = ["free", "busy", "down"];
const BACKENDS = { host: "machine", slurm: "Slurm cluster", gridengine: "Grid Engine cluster", google: "Google Cloud", auto: "SSH", pod: "TPU pod" };
const total = (gpus) => gpus.free + gpus.busy + gpus.down;
const inWords = (gpus) => STATES.filter((state) => gpus[state]).map((state) => `${gpus[state]} ${state}`).join(", ");

function model(gpus) {
  return h(gpus.free ? "li.has-free" : "li",
    h("span.name", gpus.model, gpus.memory_gb && h("small", ` ${Math.round(gpus.memory_gb)} GB`)),
    total(gpus) === 0 ? h("span", "the site does not say how many")
      : h("span", h("strong", gpus.free), ` of ${total(gpus)} free`, gpus.down > 0 && ` · ${gpus.down} down`));
}

function node({ name, gpus, problem }) {
  return h(problem ? "li.node.is-down" : "li.node", { "data-key": name }, h("strong", { title: name }, name),
    gpus.map((each) => h("div.kind",
      h("div.cells", { role: "img", "aria-label": `${each.model}: ${inWords(each)}`, title: inWords(each) },
        STATES.map((state) => Array.from({ length: each[state] }, () => h(`i.gpu.${state}`)))),
      h("small", each.model))),
    problem && h("small.problem", `Down: ${problem}`));
}

function grid({ backend, models, nodes, note }) {
  if (backend === "google") return h("p.padded.muted", `${note}. `, h("a", { href: "#/cloud" }, "See what you are renting"), ".");
  if (!nodes.length) return empty("No GPUs here", sentence(note ?? "Jobs that need none can still run."), h("a", { href: "#/health" }, "If there should be some, ask the doctor"));
  return [h("ul.models", { "aria-label": "Free GPUs by model" }, models.map(model)),
    h("ul.nodes", { "aria-label": count(nodes.length, "node") }, nodes.map(node))];
}

export default async function ({ signal }) {
  const { targets } = await get("/api/targets", signal);
  return [
    heading("Accelerators", "What exists on each target, and what is free now.",
      h("ul.legend", STATES.map((state) => h("li", h(`i.gpu.${state}`), state)))),
    ...targets.map(({ name, backend, default: isDefault }) => h("section.card", { "aria-label": name },
      h("header", h("h2", name), h("span.muted", BACKENDS[backend] ?? backend, isDefault && " · default"),
        h("a.end", { href: path`#/jobs?submit=${name}` }, "Submit a job")),
      live(signal, path`/api/accelerators?target=${name}`, grid, `Waiting for ${name}…`))),
    h("p.muted.footnote", "Add a cluster or a machine with ", h("code", "accelctl target add"), "."),
  ];
}
