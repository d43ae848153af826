"""Faults of a server's surroundings, and files for it to rotate to."""

import os

import grpc
import trustme
import urllib3

from tests.support.dialects import infer_request, unary

ROW = {"speed": 1, "density": 1, "angle": 0}


def hang(path):
    """Make every read of this file hang, as on a stuck mount. Returns a function that undoes it."""
    content, draft = path.read_bytes(), path.with_name(".draft")
    os.mkfifo(draft)
    draft.replace(path)

    def mend():
        draft.write_bytes(content)
        draft.replace(path)

    return mend


class Identity:
    """A new authority, with a certificate for the server that `install` puts in `folder`."""

    def __init__(self, folder):
        authority = trustme.CA()
        self._leaf = authority.issue_cert("127.0.0.1")
        self._root = authority.cert_pem.bytes()
        self.options = {"tls_cert": folder / "cert.pem", "tls_key": folder / "key.pem"}

    def install(self):
        self._leaf.cert_chain_pems[0].write_to_path(self.options["tls_cert"])
        self._leaf.private_key_pem.write_to_path(self.options["tls_key"])
        return self

    def answered(self, server, model, key="", also=None):
        """Whether REST and gRPC answer new connections that trust this authority, and `also`."""
        roots, headers = self._root + (also._root if also else b""), {"x-api-key": key}
        try:
            with urllib3.PoolManager(ca_cert_data=roots.decode(), retries=False) as http:
                url, body = f"{server.rest}/v1/models/{model}:predict", {"instances": [ROW]}
                rest = http.request("POST", url, json=body, headers=headers).status == 200
        except urllib3.exceptions.SSLError:
            rest = False
        with grpc.secure_channel(server.grpc, grpc.ssl_channel_credentials(roots)) as channel:
            request, metadata = infer_request(model, [ROW]), [*headers.items()]
            call = unary(channel, "ModelInfer").future(request, 10, metadata)
            return rest, call.code().name == "OK"
