// Builds a client from the published .proto, and prints as JSON what it made of a server.
const { promisify } = require("node:util");
const grpc = require("@grpc/grpc-js");
const loader = require("@grpc/proto-loader");

const [proto, address] = process.argv.slice(2);
const { inference } = grpc.loadPackageDefinition(loader.loadSync(proto, { longs: Number }));
const client = new inference.GRPCInferenceService(address, grpc.credentials.createInsecure());
const call = (method, request) => promisify(client[method]).call(client, request);

const doubles = (bytes) => [...new Float64Array(Uint8Array.from(bytes).buffer)];
const told = (reply) => ({ id: reply.id, values: reply.rawOutputContents.map(doubles) });
const matrix = { name: "features", datatype: "FP32", shape: [1, 3] };
const typed = (id, row) => ({
  modelName: "numeric",
  id,
  inputs: [{ ...matrix, contents: { fp32Contents: row } }],
});
const text = (name, value) => ({
  name,
  datatype: "BYTES",
  shape: [1],
  contents: { bytesContents: [Buffer.from(value)] },
});

async function main() {
  const stream = client.modelStreamInfer();
  [1, -4, 3].forEach((speed, n) => stream.write(typed(`s${n}`, [speed, 1, 0])));
  stream.end();
  const speed = { name: "speed", datatype: "INT32", shape: [1], contents: { intContents: [10] } };
  const raw = {
    modelName: "numeric",
    id: "b",
    inputs: [matrix],
    rawInputContents: [Buffer.from(Float32Array.of(12, 1, 3).buffer)],
  };
  const mixed = {
    modelName: "mixed",
    id: "c",
    inputs: [speed, text("site", "South"), text("at", "2026-01-01T06:30")],
  };
  return {
    ready: await call("serverReady", {}),
    inputs: (await call("modelMetadata", { name: "numeric" })).inputs,
    typed: told(await call("modelInfer", typed("a", [12, 1, 3]))),
    raw: told(await call("modelInfer", raw)),
    mixed: told(await call("modelInfer", mixed)),
    bad: await call("modelInfer", typed("d", [-4, 1, 0])).catch((error) => [
      grpc.status[error.code],
      error.details,
    ]),
    stream: (await stream.toArray()).map((one) => one.errorMessage ?? told(one.inferResponse)),
  };
}

main()
  .then((seen) => console.log(JSON.stringify(seen)))
  .finally(() => client.close());
