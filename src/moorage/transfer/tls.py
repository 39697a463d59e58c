"""Mutual TLS with no authority: each agent makes a key as it starts, and publishes its certificate.

Only a node can write its own NodeStorage, so the API vouches for what is published there.
"""

import hashlib
import re
import socket
import ssl

from moorage.host import commands, syscalls
from moorage.util.errors import WrongState

# OpenSSL's X509_V_FLAG_NO_CHECK_TIME. A pinned certificate has no use for dates, and clocks differ.
_IGNORE_DATES = 0x200000
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----.*-----END CERTIFICATE-----\n", re.DOTALL)


def fingerprint(certificate: str) -> str:
    return hashlib.sha256(certificate.encode()).hexdigest()


class TlsIdentity:
    def __init__(self, host: str = "") -> None:
        """With a host's name or address, it also suits a caller that checks that, and the dates."""
        kind = "IP" if re.fullmatch(r"[0-9.]+|.*:.*", host) else "DNS"
        for_host = ("-days", "36500", "-addext", f"subjectAltName={kind}:{host}") if host else ()
        both = commands.run(
            *("openssl", "req", "-x509", "-config", "/dev/null", "-subj", "/CN=moorage", "-nodes"),
            *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-keyout", "-"),
            *for_host,
        )
        found = _CERTIFICATE.search(both)
        assert found, "openssl printed no certificate"
        self.certificate = found[0]
        self._file = syscalls.memory_file("moorage-key", both.encode())  # `ssl` needs a file

    def server_context(self) -> ssl.SSLContext:
        """For a server that anyone may call."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(f"/proc/self/fd/{self._file}")
        return context

    def secure(
        self, plain: socket.socket, peer_certificate: str, *, as_server: bool
    ) -> ssl.SSLSocket:
        """Shake hands with the holder of exactly this certificate."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if as_server else ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.check_hostname = False
        context.verify_mode = ssl.CERT_REQUIRED
        context.verify_flags |= _IGNORE_DATES
        context.load_cert_chain(f"/proc/self/fd/{self._file}")
        context.load_verify_locations(cadata=peer_certificate)
        secured = context.wrap_socket(plain, server_side=as_server)
        if secured.getpeercert(binary_form=True) != ssl.PEM_cert_to_DER_cert(peer_certificate):
            secured.close()
            raise WrongState("The peer's certificate is not the one that its node published.")
        return secured
