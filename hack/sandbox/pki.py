"""A temporary certificate authority. Each component has its own identity, so RBAC applies to all."""

import datetime
import ipaddress
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

LIFETIME = datetime.timedelta(days=30)
_SUBJECT = x509.Name.from_rfc4514_string("CN=omnistage-sandbox")


@dataclass(frozen=True)
class Identity:
    """The files of a certificate and its private key."""

    certificate: Path
    key: Path


class Authority:
    """A certificate authority, which writes every file that it issues to `folder`."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self._folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        request = (
            self._request(_SUBJECT, self._key)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_signs_certificates(), critical=True)
        )
        self.certificate = self._save("ca", request, self._key).certificate

    def issue(self, name: str, subject: str, hosts: Sequence[str] = ()) -> Identity:
        """Issue a certificate for the server `hosts` and the client `subject` (CN is a user, O a group)."""
        key = ec.generate_private_key(ec.SECP256R1())
        uses = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])
        request = self._request(x509.Name.from_rfc4514_string(subject), key).add_extension(uses, False)
        if hosts:
            request = request.add_extension(x509.SubjectAlternativeName(map(_host_name, hosts)), False)
        return self._save(name, request, key)

    def kubeconfig(self, identity: Identity, server: str) -> Path:
        """Write a kubeconfig that connects to `server` as `identity`, and return its path."""
        cluster = {"server": server, "certificate-authority": str(self.certificate)}
        user = {"client-certificate": str(identity.certificate), "client-key": str(identity.key)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "sandbox", "user": user}],
        }
        path = identity.key.with_suffix(".kubeconfig")
        path.touch(mode=0o600)
        path.write_text(json.dumps(config, indent=2))
        return path

    def _request(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
        now = datetime.datetime.now(datetime.UTC)
        return (
            x509.CertificateBuilder(_SUBJECT, subject, key.public_key(), x509.random_serial_number())
            .not_valid_before(now - datetime.timedelta(minutes=5))
            .not_valid_after(now + LIFETIME)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), False)
        )

    def _save(self, name: str, request: x509.CertificateBuilder, key: ec.EllipticCurvePrivateKey) -> Identity:
        pem = serialization.Encoding.PEM
        layout = serialization.PrivateFormat.TraditionalOpenSSL
        identity = Identity(self._folder / f"{name}.crt", self._folder / f"{name}.key")
        identity.certificate.write_bytes(request.sign(self._key, hashes.SHA256()).public_bytes(pem))
        identity.key.write_bytes(key.private_bytes(pem, layout, serialization.NoEncryption()))
        return identity


def _host_name(host: str) -> x509.GeneralName:
    return x509.IPAddress(ipaddress.ip_address(host)) if host[0].isdigit() else x509.DNSName(host)


def _signs_certificates() -> x509.KeyUsage:
    return x509.KeyUsage(
        key_cert_sign=True,
        crl_sign=True,
        digital_signature=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
