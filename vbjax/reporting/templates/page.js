const [search, flagged, count] = ["search", "flagged", "count"].map((id) => document.getElementById(id));
const rows = [...document.querySelectorAll(".subject")];
const texts = rows.map((row) => [...row.firstChild.children].map((cell) => cell.textContent).join("\n").toLowerCase());

function filter() {
  const wanted = search.value.trim().toLowerCase();
  rows.forEach((row, index) => {
    row.hidden = !texts[index].includes(wanted) || (flagged.checked && !row.classList.contains("flagged"));
  });
  count.value = `${rows.filter((row) => !row.hidden).length} of ${rows.length}`;
}

search.addEventListener("input", filter);
flagged.addEventListener("change", filter);
filter();
