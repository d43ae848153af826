// The document names each model's fields, so it needs the API key where the server has one.
const unlock = document.getElementById("unlock");
const dark = matchMedia("(prefers-color-scheme: dark)").matches;
document.documentElement.classList.toggle("dark-mode", dark); // Swagger UI's own theme

function refuse(message) {
  unlock.hidden = false;
  unlock.querySelector("p").textContent = message;
  unlock.elements.key.select();
}

async function show(key) {
  const reply = await fetch("openapi.json", { headers: key ? { "X-API-Key": key } : {} });
  const spec = await reply.json();
  if (reply.status === 401 && !key) return refuse("Enter one of the server's keys to see its API.");
  if (!reply.ok) return refuse(spec.error);
  unlock.hidden = true;
  const page = SwaggerUIBundle({
    spec: { ...spec, servers: [{ url: new URL(".", location).href.replace(/\/$/, "") }] },
    dom_id: "#api",
    validatorUrl: null,
    tryItOutEnabled: true,
    defaultModelExpandDepth: 7, // down to a category's levels
    onComplete: () => key && page.preauthorizeApiKey("key", key),
  });
}

const unreachable = () => refuse("The server cannot be reached. Try again once it is running.");

unlock.addEventListener("submit", (event) => {
  event.preventDefault();
  const key = unlock.elements.key.value.trim();
  if (/[^ -~]/.test(key)) refuse("A key is ASCII text. Check what was pasted.");
  else show(key).catch(unreachable);
});
show().catch(unreachable);
