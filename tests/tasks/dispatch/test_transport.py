"""The connections that carry calls."""

import os
import socket
import sys

import psutil
import pytest
from yarl import URL

from tests.support import run_plain, write_study


@pytest.mark.skipif(sys.platform != "linux", reason="The options have other names elsewhere.")
def test_a_call_that_waits_for_its_reply_has_tcp_keep_alive(tmp_path, provider):
    def answer(call):
        for opened in psutil.Process().net_connections("tcp"):
            if opened.raddr and opened.raddr.port == URL(provider.url).port:
                with socket.socket(fileno=os.dup(opened.fd)) as caller:
                    timing = (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT)
                    enabled = caller.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
                    seen.add((enabled, *(caller.getsockopt(socket.IPPROTO_TCP, option) for option in timing)))
        return "yes"

    provider.answer, seen = answer, set()
    run_plain(write_study(tmp_path, provider.url, 6, dispatch="concurrency = 1"))
    assert seen == {(1, 60, 60, 5)}
