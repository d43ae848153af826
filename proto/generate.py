"""Write the Python stubs of `inference.proto`, or with --check, fail if they are stale."""

import re
import sys
import tempfile
from pathlib import Path

from grpc_tools import protoc

ROOT = Path(__file__).parent


def generate() -> dict[str, str]:
    with tempfile.TemporaryDirectory() as out:
        options = [f"-I{ROOT}", f"--python_out={out}", f"--pyi_out={out}"]
        if protoc.main(["protoc", *options, "mlpserve_proto/inference.proto"]):
            sys.exit("protoc failed")
        stubs = {path.name: path.read_text() for path in Path(out).glob("*/*")}
    # tritonclient and KServe define the same names in the default pool, where they would clash.
    code = stubs["inference_pb2.py"].replace("pool.Default()", "pool.DescriptorPool()")
    # Without the generator's version check, users keep the older protobuf that KServe needs.
    code = re.sub(r"_runtime_version\.Validate\w+\(.*?\)\n", "", code, flags=re.DOTALL)
    return stubs | {"inference_pb2.py": re.sub(r"from .* as _runtime_version\n", "", code)}


if __name__ == "__main__":
    for name, text in generate().items():
        path = ROOT / "mlpserve_proto" / name
        if "--check" not in sys.argv:
            path.write_text(text)
        elif not path.exists() or path.read_text() != text:
            sys.exit(f"{path} is stale: run `make stubs`")
