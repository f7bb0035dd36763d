"""A certificate authority for tests."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class Authority:
    """Issues folders that ``--tls`` takes."""

    def __init__(self, folder):
        self._folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.pem = self._sign("authority", self._key, x509.BasicConstraints(ca=True, path_length=0), 1)

    def server(self):
        return self._issue("server", [x509.DNSName("localhost"), x509.IPAddress(ip_address("127.0.0.1"))], 1)

    def client(self, name, *uris, days=1):
        """:param uris: such as ``ranwatt://cell/north`` or ``ranwatt://operator``."""
        return self._issue(name, [x509.DNSName(name), *map(x509.UniformResourceIdentifier, uris)], days)

    def _issue(self, name, alternative_names, days):
        folder, key = self._folder / name, ec.generate_private_key(ec.SECP256R1())
        folder.mkdir(parents=True)
        (folder / "ca.crt").write_bytes(self.pem)
        (folder / "tls.crt").write_bytes(
            self._sign(name, key, x509.SubjectAlternativeName(alternative_names), days)
        )
        (folder / "tls.key").write_bytes(
            key.private_bytes(
                serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
            )
        )
        return folder

    def _sign(self, name, key, extension, days):
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string("CN=authority"),
            subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(days=2),
            not_valid_after=now + timedelta(days=days),
        )
        certificate = builder.add_extension(extension, critical=False).sign(self._key, hashes.SHA256())
        return certificate.public_bytes(serialization.Encoding.PEM)
