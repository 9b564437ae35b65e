//! The server's certificate: the user's, or one of its own making.

use std::path::Path;
use std::sync::Arc;

use midwatch_config::{Paths, digest, read_text, write_private};
use midwatch_supervisor::{Error, Result};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde::{Deserialize, Serialize};
use tokio_rustls::TlsAcceptor;

const MAX_FILE: u64 = 1 << 20;
/// Apple's systems refuse one that lasts for more than 825 days, so each lasts two calendar years.
const YEARS: i32 = 2;

pub struct Certificate {
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
}

/// Kept, so that a browser asks about it only once.
#[derive(Serialize, Deserialize)]
struct Own {
    names: Vec<String>,
    year: i32,
    certificate: Vec<u8>,
    key: Vec<u8>,
}

impl Certificate {
    pub fn read(chain_file: &Path, key_file: &Path) -> Result<Self> {
        let not_pem = |file: &Path, what| Error::Input(format!("{} holds no {what} in PEM", file.display()));
        let chain: Option<Vec<_>> =
            CertificateDer::pem_slice_iter(read_text(chain_file, MAX_FILE)?.as_bytes())
                .map(Result::ok)
                .collect();
        let key = PrivateKeyDer::from_pem_slice(read_text(key_file, MAX_FILE)?.as_bytes());
        Ok(Self {
            chain: chain
                .filter(|chain| !chain.is_empty())
                .ok_or_else(|| not_pem(chain_file, "certificate"))?,
            key: key.map_err(|_| not_pem(key_file, "unencrypted private key"))?,
        })
    }

    pub fn own(paths: &Paths, names: &[String]) -> Result<Self> {
        let (file, year) =
            (paths.state.join("web-certificate.json"), jiff::ZonedDateTime::now().year().into());
        let kept = read_text(&file, MAX_FILE).ok().and_then(|text| serde_json::from_str::<Own>(&text).ok());
        let own = match kept.filter(|own| own.year == year && own.names.first() == names.first()) {
            Some(own) => own,
            None => {
                let own = make(names, year)
                    .map_err(|error| Error::Failed(format!("cannot make a certificate: {error}")))?;
                write_private(&file, serde_json::json!(own).to_string().as_bytes())?;
                own
            }
        };
        Ok(Self { chain: vec![own.certificate.into()], key: PrivateKeyDer::Pkcs8(own.key.into()) })
    }

    pub fn fingerprint(&self) -> String {
        digest(&self.chain[0])
    }

    #[allow(deprecated, reason = "the other provider, aws-lc, is far heavier to build")]
    pub(super) fn acceptor(self) -> Result<TlsAcceptor> {
        let config =
            rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
                .with_safe_default_protocol_versions()
                .and_then(|builder| builder.with_no_client_auth().with_single_cert(self.chain, self.key))
                .map_err(|error| {
                    Error::Input(format!("the certificate and key cannot be used together: {error}"))
                })?;
        Ok(Arc::new(config).into())
    }
}

fn make(names: &[String], year: i32) -> Result<Own, rcgen::Error> {
    let bare: Vec<_> = names.iter().map(|name| name.trim_matches(['[', ']']).to_owned()).collect();
    let (key, mut params) = (rcgen::KeyPair::generate()?, rcgen::CertificateParams::new(bare)?);
    params.distinguished_name.push(rcgen::DnType::CommonName, "midwatch");
    params.extended_key_usages.push(rcgen::ExtendedKeyUsagePurpose::ServerAuth);
    params.not_before = rcgen::date_time_ymd(year - 1, 12, 31);
    params.not_after = rcgen::date_time_ymd(year - 1 + YEARS, 12, 31);
    let certificate = params.self_signed(&key)?.der().to_vec();
    Ok(Own { names: names.into(), year, certificate, key: key.serialize_der() })
}
