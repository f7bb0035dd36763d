import os
import socket

from ranwatt_common.callers import owners


def test_only_an_open_socket_to_the_server_has_an_owner():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        with socket.create_connection(("127.0.0.1", port)) as client:
            peer = f"127.0.0.1:{client.getsockname()[1]}"
            assert owners(peer, port) == {os.geteuid()}
            assert owners(peer, port - 1) == owners(peer.replace(".1:", ".2:"), port) == set()
        assert owners(peer, port) == set()
