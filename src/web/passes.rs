//! Links, cookies and tokens. The store holds only their digests.

use std::time::Duration;

use jiff::Timestamp;
use midwatch_config::digest;
use midwatch_queue::{Record, Store};
use midwatch_supervisor::{Error, Result};
use serde::{Deserialize, Serialize};

const LINK_LIFE: Duration = Duration::from_secs(24 * 3600);
pub const SESSION_LIFE: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Right {
    SignIn,
    Read,
    Change,
}

#[derive(Serialize, Deserialize)]
struct Pass {
    digest: String,
    right: Right,
    expires: Timestamp,
}

impl Record for Pass {
    const KIND: &'static str = "web pass";
}

/// Where the page was last served.
#[derive(Serialize, Deserialize)]
struct Origin(String);

impl Record for Origin {
    const KIND: &'static str = "web origin";
}

pub fn note_origin(store: &Store, origin: &str) -> Result<()> {
    Ok(store.put_record("", &Origin(origin.into()))?)
}

pub fn link(store: &Store) -> Result<String> {
    let Origin(origin) = store.record("")?.ok_or_else(|| Error::input("start `midwatch web` first"))?;
    Ok(format!("{origin}/login?token={}", issue(store, Right::SignIn, LINK_LIFE)?))
}

pub fn issue(store: &Store, right: Right, life: Duration) -> Result<String> {
    let (mut random, now) = ([0; 20], Timestamp::now());
    getrandom::fill(&mut random).map_err(|error| Error::Failed(format!("no random numbers: {error}")))?;
    let secret: String = random.iter().map(|byte| format!("{byte:02x}")).collect();
    store.write_durably(|| {
        drop_passes(store, |pass| pass.expires <= now)?;
        store.put_record(digest(&secret), &Pass { digest: digest(&secret), right, expires: now + life })
    })?;
    Ok(secret)
}

pub fn right_of(store: &Store, secret: &str) -> Result<Option<Right>> {
    let pass = store.record::<Pass>(digest(secret))?;
    Ok(pass.filter(|pass| pass.expires > Timestamp::now()).map(|pass| pass.right))
}

/// Uses a link up. Of two who try at once, one gets true.
pub fn redeem(store: &Store, secret: &str) -> Result<bool> {
    // A wrong guess must not take the write lock.
    let is_link = right_of(store, secret)? == Some(Right::SignIn);
    Ok(is_link && store.write_durably(|| drop_passes(store, |pass| pass.digest == digest(secret)))? == 1)
}

pub fn revoke_all(store: &Store) -> Result<usize> {
    Ok(store.write_durably(|| drop_passes(store, |_| true))?)
}

fn drop_passes(store: &Store, is_meant: impl Fn(&Pass) -> bool) -> midwatch_queue::Result<usize> {
    let meant: Vec<Pass> = store.records()?.into_iter().filter(is_meant).collect();
    meant.iter().try_for_each(|pass| store.drop_record::<Pass>(&pass.digest)).map(|()| meant.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_works_once_and_only_while_it_is_good() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&folder.path().join("db")).unwrap();
        let [good, token, old] =
            [(Right::SignIn, LINK_LIFE), (Right::Change, LINK_LIFE), (Right::SignIn, Duration::ZERO)]
                .map(|(right, life)| issue(&store, right, life).unwrap());
        let redeemed = [&old, &token, &good, &good].map(|secret| redeem(&store, secret).unwrap());
        assert_eq!(redeemed, [false, false, true, false]);
        assert_eq!(right_of(&store, &token).unwrap(), Some(Right::Change));
    }
}
