// Pointing at any chart marks that moment on all of them, and on the map.
"use strict";

const readings = JSON.parse(document.getElementById("readings").textContent);
const reading = document.getElementById("reading");
const pointer = document.getElementById("pointer");

function point(event) {
  const box = event.currentTarget.getBoundingClientRect();
  const at = (1000 * (event.clientX - box.left)) / box.width;
  const [x, text, place] = readings.findLast((row) => row[0] <= at) ?? readings[0];
  document.body.style.setProperty("--at", `${x / 10}%`);
  reading.textContent = text;
  reading.hidden = false;
  pointer.style.visibility = place ? "visible" : "hidden";
  if (place) pointer.setAttribute("transform", `translate(${place})`);
}

function leave(event) {
  if (event.pointerType === "touch" && event.type === "pointerleave") return; // a lifted finger
  reading.hidden = true;
  pointer.style.visibility = "hidden";
}

for (const chart of document.querySelectorAll(".timed")) {
  for (const name of ["pointermove", "pointerdown"]) chart.addEventListener(name, point);
  for (const name of ["pointerleave", "pointercancel"]) chart.addEventListener(name, leave);
}
