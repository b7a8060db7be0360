// Progressive enhancement: keyboard shortcuts, copy buttons, auto-submitted filters, live regions.

const REFRESH_INTERVAL_MILLIS = 2000;

document.addEventListener("change", ({ target }) => {
  if (target.matches(".filters select")) target.form.requestSubmit();
});

// Omit empty fields from the query string.
document.addEventListener("formdata", ({ formData }) => {
  const nonEmptyFields = [...formData].filter(([, value]) => value !== "");
  for (const name of new Set(formData.keys())) formData.delete(name);
  for (const [name, value] of nonEmptyFields) formData.append(name, value);
});

document.addEventListener("click", async ({ target }) => {
  for (const menu of document.querySelectorAll(".menu[open]")) menu.open = menu.contains(target);
  if (!target.matches("[data-copy]")) return;
  const command = target.previousElementSibling;
  getSelection().selectAllChildren(command);
  // The Clipboard API requires HTTPS or loopback. Without it, the text remains selected.
  if (!navigator.clipboard) return;
  await navigator.clipboard.writeText(command.textContent);
  target.textContent = "Copied";
  setTimeout(() => (target.textContent = "Copy"), 1500);
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") document.querySelector(".menu[open]")?.removeAttribute("open");
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, select")) return;
  if (event.key === "/") {
    event.preventDefault();
    [...document.querySelectorAll("[type=search]")].at(-1)?.focus();
  } else if (event.key === "j" || event.key === "k") {
    const focusTargets = [...document.querySelectorAll("[data-focus-target], .step, .pair > summary")];
    const offset = event.key === "j" ? 1 : -1;
    const next = focusTargets[focusTargets.indexOf(document.activeElement) + offset];
    next?.focus({ preventScroll: true });
    next?.scrollIntoView({ block: "nearest" });
  }
});

async function refreshRegion(region) {
  const response = await fetch(location.href);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const newRegion = page.querySelector("[data-live]");
  if (!newRegion) return location.reload();
  const isSelecting = !getSelection().isCollapsed;
  if (isSelecting) return;
  const [notice, newNotice] = [document, page].map((root) => root.getElementById("completeness"));
  if (!newNotice.isEqualNode(notice)) notice.replaceWith(newNotice);
  if (newRegion.isEqualNode(region)) return;
  const focusedHref = document.activeElement.getAttribute("href");
  region.replaceChildren(...newRegion.childNodes);
  const links = [...region.querySelectorAll("a")];
  links.find((link) => link.getAttribute("href") === focusedHref)?.focus({ preventScroll: true });
}

const region = document.querySelector("[data-live]");
while (region) {
  await new Promise((resolve) => setTimeout(resolve, REFRESH_INTERVAL_MILLIS));
  if (document.hidden) continue;
  const isLive = await refreshRegion(region).then(() => true, () => false);
  document.querySelector(".live")?.toggleAttribute("hidden", !isLive);
}
