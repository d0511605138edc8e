// A pipeline as a picture: its source, its buffer and its sinks, and what flows between them.

import * as actions from "./actions.js";
import { STATE_LEVELS, fullLevel } from "./assess.js";
import { h, svg } from "./dom.js";
import { capitalized, counted, duration, size } from "./format.js";
import { badge, icon, time } from "./parts.js";
import { streamLink } from "./route.js";
import { rate } from "./runway.js";

export const stateBadge = (state) => badge(capitalized(state), STATE_LEVELS[state]);

/** With `controls`, it has each task's notes, and the buttons that `controls` allows. */
export function diagram(pipeline, runway, controls) {
  const [source, ...sinks] = pipeline.tasks;
  const sinkRow = (task) => {
    const group = runway?.groups.find((it) => it.group === task.name);
    const speed = group?.stalled ? 0 : group?.records_per_second;
    return h("li", { "data-key": task.name }, wire(task, speed), sinkBox(pipeline, task, controls));
  };
  return h("div.diagram", {},
    sourceBox(pipeline, source, controls),
    wire(source, runway?.records_per_second),
    buffer(pipeline, runway),
    h("ul.sinks", { "aria-label": "Sinks" },
      sinks.map(sinkRow),
      !sinks.length && h("li", {}, wire({}), h("div.box.muted", {}, "No sink yet")),
    ),
  );
}

function wire({ state }, speed) {
  const isRunning = state === "running";
  const flow = isRunning && speed > 0 ? "flowing" : !isRunning && `cut ${STATE_LEVELS[state] ?? ""}`;
  return h("div.wire", { class: flow }, isRunning && speed != null && h("span", {}, rate(speed)));
}

function box(task, title, lines, controls, buttons) {
  const scheme = task.url.split(":")[0];
  const picture = { file: "file", http: "web", https: "web" }[scheme] ?? "database";
  const isFailing = STATE_LEVELS[task.state] === "bad";
  return h("div.box", { class: isFailing && "bad", "data-task": task.name },
    h("div.box-head", {}, icon(picture), h("h3", {}, title), stateBadge(task.state)),
    h("p.url", { title: task.url }, task.url),
    lines,
    controls && [
      task.node && h("p.muted", {}, `On ${task.node}`, task.standbys.length > 0 && `, ${task.standbys.length} on standby`),
      task.notes.map((note) => h("p.muted", {}, capitalized(note))),
      !isFailing && task.last_error &&
        h("p.muted.clamp", { title: task.last_error }, "Last error, at ", time(task.last_error_time), `: ${task.last_error}`),
      h("div.buttons", {}, buttons),
    ],
    task.state !== "unassigned" && task.warnings.map((warning) => h("p.warning", {}, capitalized(warning))),
  );
}

function sourceBox({ name: stream, paused }, task, controls) {
  const lag = task.lag_seconds >= 1 ? `${duration(task.lag_seconds)} behind its database` : "Up to date";
  const lines = task.copy
    ? h("p", {}, `Copying, ${task.copy.tables_done} of ${counted(task.copy.tables, "table")} done`)
    : task.lag_seconds != null && h("p", {}, lag);
  const mayRetry = controls?.mayManage && !paused && ["retrying", "stopped"].includes(task.state);
  return box(task, "Source", lines, controls, mayRetry && actions.retry({ stream }));
}

function sinkBox(pipeline, task, controls) {
  const stream = pipeline.name;
  const age = task.lag_seconds >= 1 ? `, ${duration(task.lag_seconds)}` : "";
  const lines = h("p", {},
    task.lag > 0 ? `${counted(task.lag, "change")}${age} behind` : "Up to date",
    task.parked > 0 && [" · ", h("a", { href: streamLink(stream, "parked", { sink: task.name }) }, `${task.parked} parked`)],
  );
  return box(task, task.name, lines, controls, controls && sinkButtons(pipeline, task, controls));
}

function sinkButtons(pipeline, task, { mayManage, groups }) {
  const target = { stream: pipeline.name, sink: task.name };
  const group = groups.find((it) => it.name === task.name);
  const isOn = mayManage && !pipeline.paused && !task.is_paused;
  return [
    mayManage && task.is_paused && actions.resume(target),
    group?.paused && group.may_change && actions.resume({ stream: pipeline.name, group: task.name }),
    isOn && ["retrying", "stopped"].includes(task.state) && actions.retry(target),
    isOn && task.stopped_at_offset != null && actions.park(target, task.stopped_at_offset),
    isOn && task.parked > 0 && actions.replay(target),
    isOn && actions.pause(target),
    group?.may_change && actions.seek(target),
  ];
}

function buffer(pipeline, runway) {
  const [held, room] = [Number(runway?.held_bytes ?? 0), Number(runway?.room_bytes ?? 0)];
  const share = held > 0 ? held / (held + room) : 0;
  // A little water always shows, or an empty basin would look like a missing picture.
  const surface = 56 - 48 * share;
  return h("div.box.buffer", { class: runway && fullLevel(runway) },
    svg("svg.basin", { viewBox: "0 0 52 64", "aria-hidden": "true" },
      svg("path.water", { d: `M4 ${surface}q5.5-3 11 0t11 0 11 0 11 0V61H4z` }),
      svg("path.wall", { d: "M3 3v55a4 4 0 0 0 4 4h38a4 4 0 0 0 4-4V3" }),
    ),
    h("div", {},
      h("h3", {}, "Buffer"),
      runway && h("p", {}, `${share > 0 && share < 0.01 ? "Under 1" : Math.floor(share * 100)}% full`),
      h("p.muted", {}, `${size(pipeline.bytes)} stored`),
    ),
  );
}
