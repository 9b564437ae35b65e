//! Joining with a short code. SPAKE2 turns the code into a key that neither side's messages give away,
//! and each side proves that key over both TLS identities, so nobody can stand in between.

use std::rc::Rc;
use std::time::{Duration, Instant};

use ring::hmac;
use serde::{Deserialize, Serialize};
use spake2::{Ed25519Group, Password, Spake2};

use super::team::Roster;
use super::{Body, Card, Incoming, Mesh, with_port};
use crate::identity::random;
use crate::{Error, PeerId, Result};

/// Crockford's: no letter that reads like another.
const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
/// A code is the start of the inviter's id, the invitation's slot, and the secret.
const HINT: usize = 4;
const SLOT: usize = 2;
const SECRET: usize = 9;
const TRIES: u8 = 3;
const MAX_OPEN: usize = 64;
const MAX_REQUEST: usize = 16 << 10;
const SEARCH: Duration = Duration::from_secs(5);
const BAD_CODE: &str = "that code is wrong, used or expired; ask for a new one from `midwatch peer invite`";

pub(super) struct Invitation {
    code: String,
    expires: Instant,
    /// Timers stand still while a machine sleeps.
    expires_by_date: std::time::SystemTime,
    tries_left: u8,
    started: Option<(PeerId, hmac::Key)>,
}

#[derive(Serialize, Deserialize)]
struct Start {
    slot: String,
    message: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct Started {
    message: Vec<u8>,
    proof: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct Finish {
    proof: Vec<u8>,
    card: Card,
}

#[derive(Serialize, Deserialize)]
struct Welcome {
    team: String,
    card: Card,
    roster: Roster,
}

fn begin(code: &str) -> (Spake2<Ed25519Group>, Vec<u8>) {
    Spake2::start_symmetric(&Password::new(code), &spake2::Identity::new(b"midwatch pairing 1"))
}

fn agree(ours: Spake2<Ed25519Group>, theirs: &[u8]) -> Result<hmac::Key> {
    Ok(hmac::Key::new(hmac::HMAC_SHA256, &ours.finish(theirs).map_err(|_| Error::refused(BAD_CODE))?))
}

/// Names the speaker first, so that a proof cannot be sent back to its maker.
fn claim(speaker: &PeerId, listener: &PeerId) -> Vec<u8> {
    format!("{} to {}", speaker.as_str(), listener.as_str()).into_bytes()
}

/// As it was made, however it was typed.
fn normalise(typed: &str) -> Result<String> {
    let letters = typed.chars().filter(|letter| *letter != '-' && !letter.is_whitespace());
    let code: String = letters.collect::<String>().to_lowercase().replace(['i', 'l'], "1").replace('o', "0");
    if code.len() != HINT + SLOT + SECRET || !code.bytes().all(|letter| ALPHABET.contains(&letter)) {
        return Err(Error::refused("that is not an invitation; a code looks like 3f9a1-7kq2m-x04tb"));
    }
    Ok(code)
}

impl Mesh {
    /// A code that admits one machine, once.
    pub fn invite(&self, lasts: Duration) -> Result<String> {
        self.refuse_if_revoked()?;
        if self.open_invitations() >= MAX_OPEN {
            return Err(Error::refused(
                "too many invitations are open; wait for some to be used or to expire",
            ));
        }
        let mut open = self.invitations.borrow_mut();
        loop {
            let letters =
                random::<{ SLOT + SECRET }>()?.map(|byte| char::from(ALPHABET[usize::from(byte % 32)]));
            let code = format!("{}{}", &self.id.as_str()[..HINT], String::from_iter(letters));
            if open.iter().all(|other| other.code[..HINT + SLOT] != code[..HINT + SLOT]) {
                let shown = format!("{}-{}-{}", &code[..5], &code[5..10], &code[10..]);
                let (expires, expires_by_date) =
                    (Instant::now() + lasts, std::time::SystemTime::now() + lasts);
                open.push(Invitation { code, expires, expires_by_date, tries_left: TRIES, started: None });
                return Ok(shown);
            }
        }
    }

    fn open_invitations(&self) -> usize {
        let mut open = self.invitations.borrow_mut();
        open.retain(|one| one.expires > Instant::now() && one.expires_by_date > std::time::SystemTime::now());
        open.len()
    }

    pub(super) async fn start_pairing(&self, joiner: &PeerId, body: Incoming) -> Result<Body> {
        let Start { slot, message: theirs } = body.json_within(MAX_REQUEST).await?;
        self.open_invitations();
        let mut open = self.invitations.borrow_mut();
        let invitation =
            open.iter_mut().find(|one| one.code[HINT..HINT + SLOT] == slot && one.tries_left > 0);
        let invitation = invitation.ok_or_else(|| Error::refused(BAD_CODE))?;
        invitation.tries_left -= 1;
        let (ours, message) = begin(&invitation.code);
        let key = agree(ours, &theirs)?;
        let proof = hmac::sign(&key, &claim(&self.id, joiner)).as_ref().to_vec();
        invitation.started = Some((joiner.clone(), key));
        Ok(Body::json(&Started { message, proof }))
    }

    pub(super) async fn finish_pairing(self: &Rc<Self>, joiner: &PeerId, body: Incoming) -> Result<Body> {
        let Finish { proof, card } = body.json_within(MAX_REQUEST).await?;
        self.open_invitations();
        let is_proven = |one: &Invitation| {
            let mut started = one.started.iter();
            started
                .any(|(id, key)| id == joiner && hmac::verify(key, &claim(joiner, &self.id), &proof).is_ok())
        };
        let place =
            self.invitations.borrow().iter().position(is_proven).ok_or_else(|| Error::refused(BAD_CODE))?;
        self.change_team(|team| team.admit(joiner.clone(), card))?;
        self.invitations.borrow_mut().remove(place);
        self.greet_all();
        let team = self.team.borrow();
        Ok(Body::json(&Welcome { team: team.name.clone(), card: self.card(), roster: team.roster() }))
    }

    /// Makes this machine a member of the inviter's whole team.
    pub async fn join(self: &Rc<Self>, typed: &str, address: Option<&str>) -> Result<()> {
        let code = normalise(typed)?;
        self.refuse_if_revoked()?;
        let addresses = match address {
            Some(address) => vec![with_port(address)],
            None => self.search(&code[..HINT]).await?,
        };
        let is_inviter = |id: &PeerId| id.as_str().starts_with(&code[..HINT]) && *id != self.id;
        let connection = self.connect_to_any(&addresses, &is_inviter).await?;
        let (inviter, address) = (connection.peer.clone(), connection.address.clone());
        if !self.team.borrow().members.is_empty() && !self.is_member(&inviter) {
            return Err(Error::refused("this machine is in another team; run `midwatch peer leave` first"));
        }
        let (ours, message) = begin(&code);
        let start = Body::json(&Start { slot: code[HINT..HINT + SLOT].into(), message });
        let started: Started =
            self.exchange(connection, "pair/start", start).await?.json_within(MAX_REQUEST).await?;
        let key = agree(ours, &started.message)?;
        hmac::verify(&key, &claim(&inviter, &self.id), &started.proof)
            .map_err(|_| Error::refused(BAD_CODE))?;

        let proof = hmac::sign(&key, &claim(&self.id, &inviter)).as_ref().to_vec();
        let connection = self.connect_to_any(std::slice::from_ref(&address), &|id| *id == inviter).await?;
        let finish = Body::json(&Finish { proof, card: self.card() });
        let welcome: Welcome = self.exchange(connection, "pair/finish", finish).await?.json().await?;
        super::check_name(&welcome.team)?;
        self.change_team(|team| {
            team.name = welcome.team;
            team.admit(inviter.clone(), welcome.card)?;
            team.merge(&self.id, welcome.roster);
            Ok(())
        })?;
        self.contact(&inviter, |contact| contact.address = Some(address));
        // So that what the inviter lends is known by the time the user hears of success.
        drop(self.ping(&inviter).await);
        self.greet_all();
        Ok(())
    }

    async fn search(&self, hint: &str) -> Result<Vec<String>> {
        let started = Instant::now();
        loop {
            let likely = self.sightings().into_iter().filter(|seen| seen.id.as_str().starts_with(hint));
            let addresses: Vec<_> = likely.flat_map(|seen| seen.addresses).collect();
            if !addresses.is_empty() {
                return Ok(addresses);
            }
            if started.elapsed() > SEARCH {
                return Err(Error::refused(
                    "no machine in sight made that code; check it, or name the machine with --address HOST:PORT",
                ));
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_is_read_as_people_type_it() {
        assert_eq!(normalise(" 3F9Al-7KQ2M xO4TB\r\n").unwrap(), "3f9a17kq2mx04tb");
        for bad in ["", "3f9a1-7kq2m", "3f9a1-7kq2m-x04té", "3f9a1-7kq2m-x04tu"] {
            assert!(normalise(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_proof_needs_the_same_code_and_the_same_two_keys() {
        let [inviter, joiner, between] = [b"i", b"j", b"b"].map(|name| PeerId::of(name));
        let accepts = |code, seen_as: &PeerId| {
            let ((one, to_other), (other, to_one)) = (begin("right"), begin(code));
            let proof = hmac::sign(&agree(one, &to_one).unwrap(), &claim(&inviter, &joiner));
            hmac::verify(&agree(other, &to_other).unwrap(), &claim(seen_as, &joiner), proof.as_ref()).is_ok()
        };
        assert_eq!(
            [accepts("right", &inviter), accepts("wrong", &inviter), accepts("right", &between)],
            [true, false, false]
        );
    }
}
