// The REST API. The token lasts as long as the tab does.

export const token = {
  get: () => sessionStorage.getItem("token"),
  // Terminals and mail break a token over lines, and a header takes nothing but ASCII.
  set: (text) => sessionStorage.setItem("token", text.replace(/[^!-~]/g, "")),
  forget: () => sessionStorage.removeItem("token"),
};

/** The agent says something every five seconds. */
const SILENT_AFTER_MS = 12_000;

async function request(path, parameters, signal) {
  const url = `/v1/${path.map(encodeURIComponent).join("/")}?${new URLSearchParams(parameters)}`;
  const response = await fetch(url, { headers: { Authorization: `Bearer ${token.get()}` }, signal });
  if (response.ok) return response;
  const problem = await response.json();
  throw Object.assign(new Error(problem.detail), { status: problem.status });
}

export async function get(path, parameters = {}) {
  return (await request(path, parameters, AbortSignal.timeout(SILENT_AFTER_MS))).json();
}

/** Yields each event of one connection. `EventSource` would do, if it could send a token. */
export async function* watch(cursor, signal) {
  const silence = new AbortController();
  const timer = () => setTimeout(() => silence.abort(new Error("the agent is silent")), SILENT_AFTER_MS);
  let [timeout, rest] = [timer(), ""];
  try {
    const response = await request(
      ["watch"],
      cursor ? { after: cursor } : {},
      AbortSignal.any([signal, silence.signal]),
    );
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      clearTimeout(timeout);
      timeout = timer();
      const blocks = (rest + chunk.value).split("\n\n");
      rest = blocks.pop();
      for (const block of blocks) {
        const fields = Object.fromEntries(block.split("\n").map((line) => line.split(/: ?(.*)/s)));
        if (fields.event) yield { event: fields.event, id: fields.id, data: JSON.parse(fields.data) };
      }
    }
  } finally {
    clearTimeout(timeout);
  }
}
