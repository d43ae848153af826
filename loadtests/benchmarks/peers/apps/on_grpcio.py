"""The most that grpcio can do: a handler that reads nothing and returns a few fixed bytes."""

import json
import os

import grpc
import uvloop

PEER = json.loads(os.environ["PEER"])


async def infer(payload, context):
    return b"\n\x03mlp"


async def main():
    methods = {"ModelInfer": grpc.unary_unary_rpc_method_handler(infer)}
    service = grpc.method_handlers_generic_handler("inference.GRPCInferenceService", methods)
    options = [("grpc.so_reuseport", 0), ("grpc.minimal_stack", 1), ("grpc.enable_channelz", 0)]
    server = grpc.aio.server(handlers=[service], options=options)
    server.add_insecure_port(f"127.0.0.1:{PEER['grpc_port']}")
    await server.start()
    await server.wait_for_termination()


uvloop.run(main())
