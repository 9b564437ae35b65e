//! Who belongs. Members tell each other whom they know and who was revoked; a revocation is for good.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::discovery::MAX_ADDRESSES;
use crate::{Error, PeerId, Result, stored};

const FILE: &str = "team.json";
const MAX_MEMBERS: usize = 256;
const MAX_REVOKED: usize = 4096;
const MAX_NAME: usize = 40;
const MAX_ROLE: usize = 100;

/// What a machine says of itself.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Card {
    pub name: String,
    pub role: String,
    pub addresses: Vec<String>,
}

impl Card {
    pub(super) fn check(&self) -> Result<()> {
        let is_short = |text: &String, limit| text.len() <= limit && !text.contains(char::is_control);
        if !is_short(&self.role, MAX_ROLE) {
            return Err(Error::Refused(format!("a role is one line of at most {MAX_ROLE} characters")));
        }
        if self.addresses.len() > MAX_ADDRESSES
            || !self.addresses.iter().all(|address| is_short(address, 300))
        {
            return Err(Error::refused("too many addresses, or too long a one"));
        }
        check_name(&self.name)
    }
}

/// Names go into model names, subjects and the terminal.
pub fn check_name(name: &str) -> Result<()> {
    let is_plain = name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_".contains(letter));
    if !is_plain || !(1..=MAX_NAME).contains(&name.len()) || name.eq_ignore_ascii_case("any") {
        return Err(Error::Refused(format!(
            "{:?} cannot be a name; use up to {MAX_NAME} letters, digits, - and _, and not `any`",
            &name[..name.floor_char_boundary(2 * MAX_NAME)]
        )));
    }
    Ok(())
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub card: Card,
    /// What it last said that it offers. The mesh only carries it.
    pub advert: serde_json::Value,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Team {
    pub name: String,
    /// Everyone but this machine.
    pub members: BTreeMap<PeerId, Member>,
    pub revoked: BTreeSet<PeerId>,
}

/// What one member tells another about the team.
#[derive(Serialize, Deserialize)]
pub(super) struct Roster {
    pub cards: BTreeMap<PeerId, Card>,
    pub revoked: BTreeSet<PeerId>,
}

impl Team {
    /// Needs no running mesh. Empty when there has been none.
    pub fn load(folder: &Path) -> Result<Self> {
        Ok(stored::load(&folder.join(FILE))?.unwrap_or_default())
    }

    pub(super) fn save(&self, folder: &Path) -> Result<()> {
        stored::save(&folder.join(FILE), self)
    }

    /// By name, or by the start of its id.
    pub fn find(&self, wanted: &str) -> Result<(&PeerId, &Member)> {
        let wanted = wanted.trim().to_ascii_lowercase();
        let mut found = self.members.iter().filter(|(id, member)| {
            member.card.name.eq_ignore_ascii_case(&wanted)
                || (wanted.len() >= 8 && id.as_str().starts_with(&wanted))
        });
        match (found.next(), found.next()) {
            (Some(member), None) => Ok(member),
            (Some(_), Some(_)) => Err(Error::Refused(format!(
                "several members are called {wanted}; use an id from `midwatch peer list`"
            ))),
            (None, _) => Err(Error::Refused(format!(
                "{wanted} is not in your team; `midwatch peer list` shows who is"
            ))),
        }
    }

    pub fn name_of(&self, id: &PeerId) -> String {
        self.members.get(id).map_or(id.short(), |member| &member.card.name).to_owned()
    }

    pub(super) fn roster(&self) -> Roster {
        let cards = self.members.iter().map(|(id, member)| (id.clone(), member.card.clone()));
        Roster { cards: cards.collect(), revoked: self.revoked.clone() }
    }

    /// Hearsay introduces a machine, but only that machine can change its card afterwards.
    pub(super) fn merge(&mut self, own: &PeerId, roster: Roster) {
        let room = MAX_REVOKED.saturating_sub(self.revoked.len());
        let news: Vec<_> = roster.revoked.difference(&self.revoked).take(room).cloned().collect();
        self.revoked.extend(news);
        self.members.retain(|id, _| !self.revoked.contains(id));
        for (id, card) in roster.cards.into_iter().filter(|(id, _)| id != own) {
            drop(self.admit(id, card));
        }
    }

    pub(super) fn admit(&mut self, id: PeerId, card: Card) -> Result<()> {
        card.check()?;
        if self.revoked.contains(&id) {
            return Err(Error::refused(REVOKED));
        }
        if self.members.len() >= MAX_MEMBERS {
            return Err(Error::Refused(format!("a team has at most {MAX_MEMBERS} members; use a pool")));
        }
        self.members.entry(id).or_insert(Member { card, advert: serde_json::Value::Null });
        Ok(())
    }
}

pub(super) const REVOKED: &str = "this machine was revoked from the team; `midwatch peer leave` gives it a new key, which can be invited again";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn teams_agree_in_whatever_order_they_talk_and_nobody_revoked_comes_back() {
        let id = |number: u8| PeerId::of(&[number]);
        let card = |number: u8| Card { name: format!("m{number}"), ..Card::default() };
        for seed in 0..50 {
            let (mut random, mut teams) = (fastrand::Rng::with_seed(seed), vec![Team::default(); 4]);
            for number in 0..12 {
                teams[random.usize(..4)].admit(id(number), card(number)).unwrap();
            }
            teams[random.usize(..4)].merge(&id(99), Roster { cards: [].into(), revoked: [id(3)].into() });
            for _ in 0..200 {
                let roster = teams[random.usize(..4)].roster();
                teams[random.usize(..4)].merge(&id(99), roster);
            }
            assert!(teams.iter().all(|team| *team == teams[0] && team.members.len() == 11));
            assert!(teams[0].admit(id(3), card(3)).is_err());
        }
    }

    #[test]
    fn a_shared_name_is_not_guessed_at() {
        let (mut team, card) = (Team::default(), Card { name: "Desk".into(), ..Card::default() });
        team.admit(PeerId::of(b"one"), card.clone()).unwrap();
        assert!(team.find(" desk").is_ok());
        team.admit(PeerId::of(b"two"), card).unwrap();
        assert!(team.find("desk").is_err());
        assert_eq!(team.find(PeerId::of(b"two").short()).unwrap().0, &PeerId::of(b"two"));
    }
}
