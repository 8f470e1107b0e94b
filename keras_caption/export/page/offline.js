// A service worker that keeps the page's own files, so that a later visit needs no network.
// The server's copy is used whenever it answers. The model is kept by kept.js.
"use strict";

const CACHE = `keras-caption page ${self.registration.scope}`;
const PAGE_FILE = /^$|^metadata\.json$|^(litert\/)?[^/]+\.(html|css|js)$/;
const PATIENCE_MS = 5000;

async function keepPage() {
  const { files } = await (await fetch("metadata.json")).json();
  const names = ["./", "metadata.json", ...Object.keys(files).filter((name) => PAGE_FILE.test(name))];
  const cache = await caches.open(CACHE);
  await Promise.allSettled(names.map((name) => cache.add(name))); // The publisher may have removed some.
}

/** Another file of the same host, which we do not keep, is only passed on. */
async function answer(request) {
  const cache = await caches.open(CACHE);
  const address = request.url.replace(/[?#].*/, "");
  const kept = await cache.match(address);
  if (!kept) return fetch(request);
  const fresh = fetch(request).then((response) => {
    if (response.ok) cache.put(address, response.clone()).catch(() => {});
    return response;
  });
  const late = new Promise((resolve) => setTimeout(resolve, PATIENCE_MS, kept));
  return Promise.race([fresh.catch(() => kept), late]);
}

self.addEventListener("install", (event) => event.waitUntil(keepPage().then(() => self.skipWaiting())));
self.addEventListener("fetch", (event) => {
  const { method, url } = event.request;
  const name = url.replace(/[?#].*/, "").slice(self.registration.scope.length);
  if (method === "GET" && url.startsWith(self.registration.scope) && PAGE_FILE.test(name)) {
    event.respondWith(answer(event.request));
  }
});
