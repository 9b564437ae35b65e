//! Messages between members. One letter is under way at a time, which keeps them in order.

use std::rc::Rc;

use jiff::Timestamp;
use midwatch_peer::{Body, Mesh, PeerId, Team};
use midwatch_queue::Letter;
use serde_json::{Value, json};

use super::Neighbours;
use crate::remote::mesh_folder;
use crate::{Error, Result};

impl Neighbours {
    /// Stores the letter for each recipient, all or none, and tries them once.
    pub(super) async fn send_letter(&self, to: Option<&str>, letter: Letter) -> Result<Value> {
        let (mesh, store) = (self.mesh()?, &self.remote.store);
        let team = mesh.team();
        let members: Vec<&PeerId> = match to {
            Some(name) => vec![team.find(name)?.0],
            None => team.members.keys().collect(),
        };
        if members.is_empty() {
            return Err(Error::input("nobody else is in the team; `midwatch peer invite` makes a code"));
        }
        store.write_durably(|| {
            members.iter().try_for_each(|id| store.send_letter(id.as_str(), &letter, Timestamp::now()))
        })?;
        let tried = members.iter().map(async |id| {
            let problem = self.deliver_mail(&mesh, id).await.err().map(|error| error.to_string());
            json!({ "to": team.name_of(id), "delivered": problem.is_none(), "problem": problem })
        });
        Ok(futures_util::future::join_all(tried).await.into())
    }

    pub(super) async fn deliver_mail(&self, mesh: &Rc<Mesh>, member: &PeerId) -> Result<()> {
        let turn = self.mailing.borrow_mut().entry(member.clone()).or_default().clone();
        let (_alone, store) = (turn.lock().await, &self.remote.store);
        while let Some(letter) = store.next_letter_for(member.as_str())? {
            mesh.call(member, "letter", Body::json(&letter)).await?;
            store.letter_arrived(member.as_str(), letter.stamp)?;
        }
        Ok(())
    }

    pub(super) fn inbox(&self, all: bool) -> Result<Value> {
        let team = Team::load(&mesh_folder(&self.remote.home.paths))?;
        let shown = |(from, at, letter): (String, Timestamp, Letter)| {
            let from = PeerId::try_from(from).map(|id| team.name_of(&id)).unwrap_or_default();
            json!({ "from": from, "author": letter.author, "at": at, "text": letter.text })
        };
        Ok(self.remote.store.read_letters(all)?.into_iter().map(shown).collect())
    }
}
