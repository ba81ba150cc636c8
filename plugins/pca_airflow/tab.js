// What the tab adds to a report, which has no script of its own.
const root = document.documentElement, host = parent.document.documentElement, isFramed = host !== root;
root.dataset.live = "";

const addressWith = group => {
  const url = new URL(location);
  url.hash = "";
  if (group === null) url.searchParams.delete("group"); else url.searchParams.set("group", group);
  return url;
};

if (isFramed) {
  const followTheme = () => root.dataset.theme = host.classList.contains("dark") ? "dark" : "light";
  followTheme();
  new MutationObserver(followTheme).observe(host, {attributeFilter: ["class"]});

  // Airflow leaves the iteration of a loop out of the frame's address. A chosen group is kept in the fragment of
  // Airflow's own address, where a reload or a copied link finds it, and where another task's page doesn't.
  const followAddress = () => {
    const chosen = new URLSearchParams(parent.location.search), now = new URL(location);
    const url = addressWith(new URLSearchParams(parent.location.hash.slice(1)).get("group"));
    for (const name of ["region_id", "region_index"]) if (chosen.has(name)) url.searchParams.set(name, chosen.get(name));
    const isStale = ["region_id", "region_index", "group"].some(k => url.searchParams.get(k) !== now.searchParams.get(k));
    if (isStale) location.replace(url); else setTimeout(followAddress, 300);
  };
  followAddress();
}

// Each group's name becomes a link, which the keyboard can reach. The link marked data-all undoes the choice.
const groupOf = element => element.hasAttribute("data-all") ? null : element.dataset.group;
addEventListener("DOMContentLoaded", () => {
  for (const link of document.querySelectorAll("a[data-group]")) link.href = addressWith(groupOf(link));
});
addEventListener("click", event => {
  const target = event.target.closest("[data-group]");
  if (!target || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  const group = groupOf(target), outer = new URL(parent.location);
  if (!isFramed) return location.assign(addressWith(group));
  outer.hash = group === null ? "" : new URLSearchParams({group});
  parent.history.replaceState(parent.history.state, "", outer);
});
