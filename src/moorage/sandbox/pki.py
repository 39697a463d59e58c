"""A certificate authority that lasts as long as one sandbox."""

import base64
import ipaddress
import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

LIFETIME = timedelta(days=365)


class KeyPair(NamedTuple):
    certificate: str
    key: str

    def sign(self, claims: Mapping[str, object]) -> str:
        """A JSON Web Token with these claims."""
        key = serialization.load_pem_private_key(self.key.encode(), None)
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        text = ".".join(_base64url(json.dumps(one).encode()) for one in ({"alg": "ES256"}, claims))
        halves = utils.decode_dss_signature(key.sign(text.encode(), ec.ECDSA(hashes.SHA256())))
        return f"{text}.{_base64url(b''.join(half.to_bytes(32) for half in halves))}"


class CertificateAuthority:
    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name("moorage-sandbox")
        usage = x509.KeyUsage(
            digital_signature=True,
            key_cert_sign=True,
            crl_sign=False,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            encipher_only=False,
            decipher_only=False,
        )
        self.certificate = self._sign(self._name, self._key, x509.BasicConstraints(True, 0), usage)

    def issue(self, user: str, group: str | None = None, hosts: Sequence[str] = ()) -> KeyPair:
        """A key and a certificate for a client, and for a server at any of the hosts."""
        key = ec.generate_private_key(ec.SECP256R1())
        usages = [ExtendedKeyUsageOID.CLIENT_AUTH, ExtendedKeyUsageOID.SERVER_AUTH]
        extensions = [x509.BasicConstraints(False, None), x509.ExtendedKeyUsage(usages)]
        if hosts:
            extensions.append(x509.SubjectAlternativeName(map(_host, hosts)))
        private = key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        return KeyPair(self._sign(_name(user, group), key, *extensions), private.decode())

    def _sign(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType
    ) -> str:
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            issuer_name=self._name,
            subject_name=subject,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(hours=1),
            not_valid_after=now + LIFETIME,
        )
        # Python 3.13 and later refuse a certificate without these.
        key_identifiers = (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        )
        for extension in (*extensions, *key_identifiers):
            critical = isinstance(extension, x509.BasicConstraints | x509.KeyUsage)
            builder = builder.add_extension(extension, critical)
        certificate = builder.sign(self._key, hashes.SHA256())
        return certificate.public_bytes(serialization.Encoding.PEM).decode()


def _base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def _name(user: str, group: str | None = None) -> x509.Name:
    parts = {NameOID.ORGANIZATION_NAME: group, NameOID.COMMON_NAME: user}
    return x509.Name([x509.NameAttribute(kind, value) for kind, value in parts.items() if value])


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
