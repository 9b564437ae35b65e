//! A machine is its key. Names and addresses are only hints.

use std::path::Path;

use ring::rand::{SecureRandom, SystemRandom};
use serde::{Deserialize, Serialize};

use crate::{Error, Result, stored};

const FILE: &str = "identity.json";

/// The SHA-256 of a machine's certificate, in hexadecimal.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct PeerId(String);

impl PeerId {
    pub(crate) fn of(certificate: &[u8]) -> Self {
        Self(midwatch_config::digest(certificate))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Enough to tell teammates apart.
    pub fn short(&self) -> &str {
        &self.0[..12]
    }
}

impl TryFrom<String> for PeerId {
    type Error = &'static str;

    fn try_from(text: String) -> std::result::Result<Self, Self::Error> {
        let is_digest =
            text.len() == 64 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        if is_digest { Ok(Self(text)) } else { Err("not the id of a machine") }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Identity {
    pub(crate) certificate: Vec<u8>,
    /// Ed25519, in PKCS #8.
    pub(crate) key: Vec<u8>,
}

impl Identity {
    /// Reads the key in `folder`, or makes one.
    pub fn open(folder: &Path) -> Result<Self> {
        if let Some(identity) = stored::load(&folder.join(FILE))? {
            return Ok(identity);
        }
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).map_err(Error::local)?;
        let params = rcgen::CertificateParams::new(["midwatch".to_owned()]).map_err(Error::local)?;
        let certificate = params.self_signed(&key).map_err(Error::local)?.der().to_vec();
        let identity = Self { certificate, key: key.serialize_der() };
        stored::save(&folder.join(FILE), &identity).map(|()| identity)
    }

    pub fn id(&self) -> PeerId {
        PeerId::of(&self.certificate)
    }
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).map_err(|_| Error::local("the system gives no random numbers"))?;
    Ok(bytes)
}

/// One that nobody can guess.
pub fn random_word() -> Result<String> {
    random::<32>().map(midwatch_config::digest)
}
