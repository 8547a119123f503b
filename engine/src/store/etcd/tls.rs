//! Whom we trust to be etcd, and the certificate that we show it.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore};

use crate::settings::Credentials;

/// Several times a system's whole bundle of authorities.
const FILE_BYTES_MAX: u64 = 4 << 20;

/// `None` for plain HTTP.
pub(super) fn configure(
    uses_tls: bool,
    credentials: &Credentials,
) -> Result<Option<Arc<ClientConfig>>, String> {
    let Credentials { ca, cert, key, .. } = credentials;
    if !uses_tls {
        // Whoever set these does not expect a password to travel in the clear.
        return match ca.is_some() || cert.is_some() || key.is_some() {
            true => {
                Err("RINGFOLD_ETCD_CA, _CERT and _KEY are for TLS: write etcds://, or unset them"
                    .into())
            }
            false => Ok(None),
        };
    }
    let ca = ca
        .as_ref()
        .ok_or("etcds:// needs RINGFOLD_ETCD_CA, the authority that signed etcd's certificates")?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates("CA", ca)?);
    #[allow(
        deprecated,
        reason = "it lacks only post-quantum key exchange, and is far less to build"
    )]
    let provider = rustls::crypto::ring::default_provider();
    let builder = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .with_root_certificates(roots);
    let config = match (cert, key) {
        (None, None) => builder.with_no_client_auth(),
        (Some(cert), Some(key)) => {
            // The parser's own error could quote a line of the key.
            let private = PrivateKeyDer::from_pem_slice(&read("KEY", key)?)
                .map_err(|_| unusable("KEY", key, "it holds no unencrypted key in PEM form"))?;
            builder.with_client_auth_cert(certificates("CERT", cert)?, private).map_err(
                |error| format!("cannot use RINGFOLD_ETCD_CERT with RINGFOLD_ETCD_KEY: {error}"),
            )?
        }
        _ => return Err("RINGFOLD_ETCD_CERT and RINGFOLD_ETCD_KEY must be set together".into()),
    };
    Ok(Some(config.into()))
}

/// The handshake happens with the first write.
pub(super) fn open(config: Arc<ClientConfig>, host: &str) -> io::Result<ClientConnection> {
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    ClientConnection::new(config, name).map_err(io::Error::other)
}

/// What to do about an error, if it is one of TLS that trying again will not mend.
pub(super) fn advice(error: &io::Error) -> Option<&'static str> {
    use rustls::AlertDescription::{CloseNotify, InternalError};
    match error.get_ref()?.downcast_ref()? {
        rustls::Error::InvalidCertificate(_) => {
            Some("check RINGFOLD_ETCD_CA and the member's name")
        }
        rustls::Error::AlertReceived(CloseNotify | InternalError) => None,
        rustls::Error::AlertReceived(_) => Some("check RINGFOLD_ETCD_CERT and RINGFOLD_ETCD_KEY"),
        rustls::Error::InvalidMessage(_) => Some("if it does not use TLS, write etcd://"),
        _ => None,
    }
}

fn certificates(setting: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(setting, path)?).collect();
    let all = all.ok().filter(|all| !all.is_empty());
    all.ok_or_else(|| unusable(setting, path, "it holds no certificate in PEM form"))
}

fn read(setting: &str, path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let file = File::open(path).and_then(|file| file.take(FILE_BYTES_MAX).read_to_end(&mut bytes));
    file.map(|_| bytes).map_err(|error| unusable(setting, path, error))
}

fn unusable(setting: &str, path: &Path, why: impl Display) -> String {
    format!("cannot use RINGFOLD_ETCD_{setting} {}: {why}", path.display())
}
