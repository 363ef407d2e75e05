// Light or dark: the system's choice, until the person makes their own.

const KEY = "agentruntime.theme";

export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(KEY) ?? "";
}

export function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  if ((localStorage.getItem(KEY) ?? system) === system) localStorage.setItem(KEY, system === "dark" ? "light" : "dark");
  else localStorage.removeItem(KEY);
  applyTheme();
}
