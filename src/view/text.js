// Figures as text, and text into the page. Nothing here is parsed as HTML.
const MIB = 2 ** 20;
const element = id => document.getElementById(id);
const whole = number => Math.round(number).toLocaleString("en");
const percent = share => (100 * share).toFixed(1) + "%";
const mib = bytes => (bytes > 0 && bytes < 10 * MIB ? (bytes / MIB).toFixed(1) : whole(bytes / MIB)) + " MiB";

// Unchanged text is left alone, so that it can be selected and is not read aloud again.
function show(id, text) {
  if (element(id).textContent !== text) element(id).textContent = text;
}

function make(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function makeWithClass(tag, className, ...children) {
  const made = make(tag, ...children);
  made.className = className;
  return made;
}
