// Light or dark: the system's choice, until the reader makes one.

import { byId } from "./dom.js";
import { recall, remember } from "./stored.js";

const THEME = "wakeline.theme";
const system = matchMedia("(prefers-color-scheme: dark)");
const isDark = () => (recall(THEME) ? recall(THEME) === "dark" : system.matches);

function apply() {
  document.documentElement.dataset.theme = isDark() ? "dark" : "light";
  byId("theme").textContent = isDark() ? "Light" : "Dark";
  dispatchEvent(new Event("themechange"));
}

export function toggleTheme() {
  remember(THEME, isDark() ? "light" : "dark", { lasting: true });
  apply();
}

export function startTheme() {
  byId("theme").addEventListener("click", toggleTheme);
  system.addEventListener("change", apply);
  apply();
}
