// The document names each model's fields, so it needs the API key where the server has one.
const unlock = document.getElementById("unlock");

async function show(key) {
  const reply = await fetch("openapi.json", { headers: key ? { "X-API-Key": key } : {} });
  const spec = await reply.json();
  unlock.hidden = reply.ok;
  if (!reply.ok) {
    unlock.querySelector("p").textContent = key ? spec.error : "";
    return;
  }
  const page = SwaggerUIBundle({
    spec: { ...spec, servers: [{ url: new URL(".", location).href.replace(/\/$/, "") }] },
    dom_id: "#api",
    validatorUrl: null,
    tryItOutEnabled: true,
    defaultModelExpandDepth: 7, // down to a category's levels
    onComplete: () => key && page.preauthorizeApiKey("key", key),
  });
}

unlock.addEventListener("submit", (event) => {
  event.preventDefault();
  show(unlock.elements.key.value);
});
show();
