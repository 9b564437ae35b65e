//! Messages that the broker and its other users can read, but can neither forge nor change.

use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{decode, encode};
use crate::{Error, Identity, PeerId, Result};

const PURPOSE: &[u8] = b"midwatch signed message 1\0";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Signed {
    key: Vec<u8>,
    content: Vec<u8>,
    signature: Vec<u8>,
}

impl Identity {
    fn pair(&self) -> Result<Ed25519KeyPair> {
        Ed25519KeyPair::from_pkcs8_maybe_unchecked(&self.key).map_err(Error::local)
    }

    /// The id that `Signed::open` gives for this machine.
    pub fn signer(&self) -> Result<PeerId> {
        Ok(PeerId::of(self.pair()?.public_key().as_ref()))
    }

    pub fn sign(&self, content: &impl Serialize) -> Result<Signed> {
        let (pair, content) = (self.pair()?, encode(content)?);
        let signature = pair.sign(&[PURPOSE, &content].concat()).as_ref().into();
        Ok(Signed { key: pair.public_key().as_ref().into(), content, signature })
    }
}

impl Signed {
    /// Who signed, and what.
    pub fn open<T: DeserializeOwned>(&self) -> Result<(PeerId, T)> {
        let checked = UnparsedPublicKey::new(&ED25519, &self.key)
            .verify(&[PURPOSE, &self.content].concat(), &self.signature);
        checked.map_err(|_| Error::refused("its signature is wrong"))?;
        Ok((PeerId::of(&self.key), decode(&self.content)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_message_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let identity = Identity::open(folder.path()).unwrap();
        let mut signed = identity.sign(&7).unwrap();
        assert_eq!(signed.open::<u8>().unwrap(), (identity.signer().unwrap(), 7));
        signed.content = b"8".into();
        assert!(signed.open::<u8>().is_err());
    }
}
