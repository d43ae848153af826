"""New keys and certificates, with no restart."""

import queue
import signal
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
import pytest
import trustme

from tests.support.dialects import channel_to, infer_request, stream, unary
from tests.support.faults import ROW, Identity
from tests.support.servers import Server, eventually
from tests.support.wire import Wire, post

BOTH, NEITHER = (True, True), (False, False)


@pytest.mark.parametrize("workers", [1, 2])
def test_changed_files_take_effect_and_bad_ones_do_not(models, tmp_path, workers):
    old, new, keys = Identity(tmp_path).install(), Identity(tmp_path), tmp_path / "keys"
    keys.write_text("old\nkept\n")
    with Server(models, api_keys_file=keys, workers=workers, **old.options) as server:

        def steadily(identity, key):
            return {identity.answered(server, "numeric", key) for _ in range(6)}

        assert steadily(old, "old") == {BOTH}
        with ThreadPoolExecutor(1) as pool:
            throughout = pool.map(lambda _: old.answered(server, "numeric", "kept", new), range(60))
            keys.write_text("kept\nnew\n")
            new.install()
            eventually(lambda: steadily(new, "new") == {BOTH})
            assert {*throughout} == {BOTH}
        assert steadily(new, "old") == steadily(old, "new") == {NEITHER}

        keys.write_text("")
        new.options["tls_cert"].write_text("not a certificate")
        eventually(lambda: len({e["part"] for e in server.events("credentials refused")}) == 2)
        assert steadily(new, "new") == {BOTH}
        assert steadily(new, "") == {NEITHER}


def test_sighup_reloads_at_once_and_a_removed_key_loses_its_stream(models, tmp_path):
    (keys := tmp_path / "keys").write_text("old")
    unsent, key = queue.Queue(), {"x-api-key": "old"}
    with Server(models, api_keys_file=keys, poll=600) as server, channel_to(server) as channel:
        call = stream(channel)(iter(unsent.get, None), 20, [*key.items()])
        unsent.put(infer_request("numeric", [ROW]))
        assert not next(call).error_message
        assert server.predict("numeric", [ROW], headers=key).status == 200
        keys.write_text("new")
        server.process.send_signal(signal.SIGHUP)
        assert call.code().name == "UNAUTHENTICATED"
        assert server.predict("numeric", [ROW], headers=key).status == 401
        assert server.predict("numeric", [ROW], headers={"x-api-key": "new"}).status == 200
        unsent.put(None)


def test_sighup_with_nothing_to_reload_is_harmless(server):
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: server.events("reloading credentials"))
    assert server.predict("numeric", [ROW]).status == 200


def test_a_new_client_authority_replaces_the_old(models, tmp_path):
    old, new, own, trusted = trustme.CA(), trustme.CA(), tmp_path / "own.pem", tmp_path / "ca.pem"
    old.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own)
    old.cert_pem.write_to_path(trusted)

    def admitted(authority):
        client, context, rest = (
            authority.issue_cert("a.example"),
            ssl.create_default_context(),
            False,
        )
        old.configure_trust(context)
        client.configure_cert(context)
        with suppress(OSError), Wire(server, context) as wire:
            wire.send(post("/v1/models/numeric:predict", b'{"instances": [[1, 1, 0]]}'))
            rest = wire.predictions() == [3]
        pair = client.private_key_pem.bytes(), client.cert_chain_pems[0].bytes()
        credentials = grpc.ssl_channel_credentials(old.cert_pem.bytes(), *pair)
        with grpc.secure_channel(server.grpc, credentials) as channel:
            call = unary(channel, "ModelInfer").future(infer_request("numeric", [ROW]), 10)
            return rest, call.code().name == "OK"

    with Server(models, tls_cert=own, tls_key=own, tls_client_ca=trusted) as server:
        assert (admitted(old), admitted(new)) == (BOTH, NEITHER)
        new.cert_pem.write_to_path(trusted)
        eventually(lambda: server.events("credentials replaced"))
        assert (admitted(old), admitted(new)) == (NEITHER, BOTH)
