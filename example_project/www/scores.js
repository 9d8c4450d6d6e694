// The list is empty in the HTML, so only a browser sees the scores.
fetch("/scores.json")
  .then((reply) => reply.json())
  .then((races) => {
    for (const race of races) {
      const row = document.createElement("li");
      for (const field of ["home", "score", "away"]) {
        const cell = document.createElement("span");
        cell.className = field;
        cell.textContent = race[field];
        row.append(cell, " ");
      }
      document.getElementById("scores").append(row);
    }
  });
