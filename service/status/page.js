// Polls page.json. All that it shows goes in as text, never as markup.
"use strict";

const POLL_MS = 500;
const PATIENCE_MS = 2000;
const ARROW = "M0-24L16 18L0 9L-16 18z";
const DISC = "M-12 0a12 12 0 1 0 24 0a12 12 0 1 0-24 0";
const HEADLINES = {
  tracking: ["Tracking", "good"],
  coasting: ["Coasting", "warn"],
  on_the_ground: ["On the ground", "idle"],
  no_position: ["No position", "bad"],
  waiting: ["Waiting", "bad"],
  stuck: ["Stuck", "bad"],
};

// By the wall clock, which unlike performance.now() goes on while a phone sleeps.
let dataMs = null;
let staleMs = 0;
let answered = true;

const byId = (id) => document.getElementById(id);
const metres = (value) => (value == null ? "–" : `${value.toFixed(value < 20 ? 1 : 0)} m`);
const duration = (s) => (s < 120 ? `${Math.round(s)} s` : `${Math.round(s / 60)} min`);
const capitalised = (text) => text[0].toUpperCase() + text.slice(1);

function say(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text; // or a selection would be lost
}

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function headline(state, tone, detail) {
  say("state", state);
  say("detail", detail);
  document.body.dataset.tone = tone;
  document.title = `${state} · Pilotage`;
}

function showState(health) {
  const { state, gnss, link, fix_age_s: age } = health;
  const matched = age === null ? "No fix yet" : `Last fix ${duration(age)} ago`;
  const feed = link.feeding ? "Autopilot fed" : "Autopilot not fed";
  const [name, tone] = HEADLINES[state];
  if (gnss.alarm && health.healthy) headline("GNSS disagrees", "bad", `${name} · ${feed}`);
  else headline(name, tone, state === "tracking" ? feed : `${matched} · ${feed}`);

  const notices = health.waiting_for.map((what) => `Waiting for ${what}`);
  if (health.refusal && !notices.length) notices.push(`${health.refusal.cause} ${health.refusal.cure}`);
  notices.push(...health.warnings.map(capitalised));
  byId("notices").replaceChildren(...notices.map((text) => element("li", text.replaceAll("`", ""))));

  const place = health.position;
  say("mode", `${health.mode} mode`);
  say("sigma", metres(place?.sigma_m));
  say("gap", metres(gnss.gap_m));
  say("height", metres(health.above_ground_m));
  say("position", place ? `${place.lat_deg.toFixed(6)}, ${place.lon_deg.toFixed(6)}` : "");
}

// Each of these gives a tone and a line of text.
function autopilotCheck({ link }) {
  if (!link.autopilot) return ["bad", "not heard"];
  const armed = link.armed === null ? null : link.armed ? "armed" : "disarmed";
  const source = link.source && `on ${{ gnss: "GNSS", vision: "vision", other: "set 3" }[link.source]}`;
  return ["good", [link.autopilot, armed, source].filter(Boolean).join(", ")];
}

function feedCheck({ link, mode }) {
  if (mode === "shadow") return ["idle", "none in shadow mode"];
  return link.feeding ? ["good", link.output] : ["bad", "no position is sent"];
}

function gnssCheck({ link, gnss }) {
  if (gnss.alarm) return ["bad", `disagrees${gnss.gap_m === null ? "" : ` by ${metres(gnss.gap_m)}`}`];
  if (link.reception !== "healthy") return [link.reception === "unknown" ? "idle" : "warn", link.reception];
  if (gnss.gap_m === null) return ["idle", "healthy, not compared"];
  return ["good", gnss.settled ? "agrees" : "learning the map's offset"];
}

function cameraCheck(camera) {
  if (!camera) return ["bad", "no frames"];
  const rate = camera.rate_hz !== null && `${camera.rate_hz.toFixed(0)} Hz`;
  const latency = camera.latency_s !== null && `${(1000 * camera.latency_s).toFixed(0)} ms`;
  return [camera.usable ? "good" : "bad", [camera.size_px.join("×"), rate, latency].filter(Boolean).join(", ")];
}

function mapCheck({ map }) {
  if (map.damaged) return ["bad", `${map.name} is damaged`];
  if (map.checked_share === null) return ["good", map.name];
  return ["idle", `${map.name}, ${Math.floor(100 * map.checked_share)} % checked`];
}

function showChecks(health, camera) {
  const checks = {
    Autopilot: autopilotCheck(health),
    Feed: feedCheck(health),
    GNSS: gnssCheck(health),
    Camera: cameraCheck(camera),
    Map: mapCheck(health),
    Recorder: { true: ["good", "recording"], false: ["warn", "cannot write"], null: ["idle", "off"] }[health.recording],
  };
  const rows = Object.entries(checks).map(([name, [tone, text]]) => {
    const row = element("div", element("dt", name), element("dd", text));
    row.dataset.tone = tone;
    return row;
  });
  byId("checks").replaceChildren(...rows);
  byId("camera").hidden = !camera;
  byId("no-camera").hidden = !!camera;
  if (camera) byId("camera").src = camera.picture;
}

function showMap(map, headingDeg) {
  const ground = byId("ground");
  const failed = ground.complete && !ground.naturalWidth;
  if (failed || ground.getAttribute("src") !== map.picture) ground.src = map.picture;
  // Marks on the picture before would be in the wrong place.
  const reveal = () => (byId("overlay").style.opacity = ground.complete && ground.naturalWidth ? 1 : 0);
  ground.onload = reveal;
  reveal();

  byId("overlay").setAttribute("viewBox", `0 0 ${map.side_px} ${map.side_px}`);
  for (const id of ["trail", "trail-edge"]) byId(id).setAttribute("d", map.trail);
  for (const id of ["aircraft", "receiver"]) {
    const point = map[`${id}_px`];
    byId(id).style.display = point ? "" : "none";
    if (point) byId(id).setAttribute("transform", `translate(${point})`);
  }
  byId("spread").setAttribute("r", 2 * map.sigma_px);
  byId("arrow").setAttribute("d", headingDeg === null ? DISC : ARROW);
  byId("arrow").setAttribute("transform", `rotate(${headingDeg ?? 0})`);
  say("scale", map.scale[0]);
  byId("scale").style.width = `${100 * map.scale[1]}%`;
  say("credit", map.credit);
}

function checkAge() {
  const ageMs = Math.abs(Date.now() - dataMs);
  const stale = dataMs === null || ageMs > staleMs;
  document.body.classList.toggle("stale", stale);
  if (!stale) return;
  const cause = answered ? "Daemon not reporting" : "No connection";
  headline("No live data", "idle", dataMs === null ? cause : `${cause} for ${duration(ageMs / 1000)}`);
}

async function poll() {
  const askedMs = Date.now();
  const abort = new AbortController();
  const timer = setTimeout(() => abort.abort(), PATIENCE_MS);
  try {
    const response = await fetch("page.json", { signal: abort.signal });
    answered = true;
    if (response.ok) {
      const news = await response.json();
      showState(news.health);
      showChecks(news.health, news.camera);
      showMap(news.map, news.health.heading_deg);
      [dataMs, staleMs] = [askedMs - 1000 * news.age_s, 1000 * news.stale_s];
    }
  } catch (error) {
    answered = false;
    console.debug(error);
  }
  clearTimeout(timer);
  checkAge();
  setTimeout(poll, POLL_MS);
}

poll().then(() => setInterval(checkAge, POLL_MS));
document.addEventListener("visibilitychange", checkAge);
