//! Ops for a supervisor that sits behind NAT, from a key that its owner has paired with it.
//!
//! The supervisor names a number, and accepts one op that is signed together with that number and its
//! own id. So an op cannot be replayed or sent to another machine, and no clock is involved.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use midwatch_config::TaskOptions;
use midwatch_peer::{Broker, PeerId, Signed};
use midwatch_protocol::{Author, Op, Steer, Wanted, one_line};
use midwatch_queue::Filter;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Member;
use crate::worker::blocking;
use crate::{Client, Draft, Error, Home, Mode, Preparer, Result};

const ROLL_CALL: &str = "who";
const GATHERING: Duration = Duration::from_millis(500);
const ANSWER: Duration = Duration::from_secs(30);
const OPEN_CHALLENGES: usize = 1024;
const LISTED: usize = 200;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Message {
    Challenge,
    Op(Signed),
}

#[derive(Serialize, Deserialize)]
struct Addressed {
    to: PeerId,
    challenge: String,
    steer: Steer,
}

fn topic_of(member: &PeerId) -> String {
    format!("ops.{}", member.as_str())
}

impl Member {
    /// What the members that are connected say of themselves.
    pub(super) async fn roll_call(&self, broker: &Broker) -> Result<Vec<Value>> {
        let mut members: Vec<Value> = broker.ask(ROLL_CALL, &(), usize::MAX, GATHERING).await?;
        members.sort_by_key(|member| member["name"].to_string());
        Ok(members)
    }

    fn card(&self) -> Result<Value> {
        let joined = self.joined.borrow();
        let mut terms = self.host.summary(&joined.lending)?;
        terms.as_object_mut().map(|fields| fields.remove("read"));
        Ok(json!({ "name": joined.member, "key": self.id, "draining": joined.draining, "lends": terms }))
    }

    pub(super) async fn keep_answering(&self, broker: &Broker) -> Result<()> {
        let (mut roll_calls, mut ops) =
            (broker.listen(ROLL_CALL).await?, broker.listen(&topic_of(&self.id)).await?);
        let mut challenges = VecDeque::new();
        loop {
            let (heard, answer) = tokio::select! {
                heard = roll_calls.next() => (heard, self.card()?),
                heard = ops.next() => {
                    let answer = self.answer(&heard.payload, &mut challenges).await;
                    (heard, json!(answer.map_err(|error| error.to_string())))
                }
            };
            drop(broker.reply(heard, &answer).await);
        }
    }

    async fn answer(&self, message: &[u8], challenges: &mut VecDeque<String>) -> Result<Value> {
        let Message::Op(signed) = serde_json::from_slice(message).map_err(Error::input)? else {
            let challenge = midwatch_peer::random_word()?;
            challenges.push_front(challenge.clone());
            challenges.truncate(OPEN_CHALLENGES);
            return Ok(challenge.into());
        };
        let (signer, Addressed { to, challenge, steer }) = signed.open()?;
        let env = self.joined.borrow().paired.get(&signer).cloned();
        let unpaired = || {
            Error::Input(format!(
                "this key is not paired; run `midwatch pool pair {} {}` there",
                self.pool(),
                signer.as_str()
            ))
        };
        let env = env.ok_or_else(unpaired)?;
        let open = challenges.iter().position(|open| *open == challenge).filter(|_| to == self.id);
        challenges
            .remove(open.ok_or_else(|| Error::input("that op is stale, or meant for another machine"))?);
        let env =
            env.plain.0.into_iter().chain(self.remote.keyring.borrow().recall(&env.secrets).0).collect();
        let home = Home { paths: self.remote.home.paths.clone(), env };
        let author = Author::Person(format!("key {} through pool {}", signer.short(), self.pool()));
        blocking(move || apply(&home, author, steer)).await
    }

    pub(super) async fn steer(&self, wanted: &str, steer: Steer) -> Result<Value> {
        let broker = self.broker()?;
        let is_wanted = |member: &&Value| {
            member["name"].as_str().is_some_and(|name| name.eq_ignore_ascii_case(wanted))
                || (wanted.len() >= 8 && member["key"].as_str().is_some_and(|key| key.starts_with(wanted)))
        };
        let members = self.roll_call(&broker).await?;
        let to: PeerId = match members.iter().filter(is_wanted).collect::<Vec<_>>()[..] {
            [member] => serde_json::from_value(member["key"].clone()).map_err(Error::input)?,
            [] => {
                return Err(Error::Input(format!(
                    "{wanted} is not connected to the pool; `midwatch pool list` shows who is"
                )));
            }
            _ => {
                return Err(Error::Input(format!(
                    "several members are called {wanted}; use a key from `midwatch pool list`"
                )));
            }
        };
        let exchange = async |message: Message| {
            let answer: Option<Result<Value, String>> =
                broker.ask(&topic_of(&to), &message, 1, ANSWER).await?.pop();
            let answer = answer.ok_or_else(|| {
                Error::Failed(format!("{wanted} did not answer; look before you send it again"))
            })?;
            answer.map_err(|why| Error::Input(format!("{wanted}: {}", one_line(&why, 1000))))
        };
        let challenge = exchange(Message::Challenge).await?.as_str().unwrap_or_default().to_owned();
        exchange(Message::Op(self.identity.sign(&Addressed { to: to.clone(), challenge, steer })?)).await
    }
}

/// Goes through the supervisor's own socket, as any front end does. Returns the tasks concerned.
fn apply(home: &Home, author: Author, steer: Steer) -> Result<Value> {
    let (client, store) = (Client::new(home), home.open_store()?);
    let ids = match steer {
        Steer::List => {
            let filter = Filter { unreviewed: true, ..Filter::default() };
            let all = store.tasks(&filter).map(|task| Ok(task?.id));
            let all = all.collect::<Result<Vec<_>>>()?;
            all[all.len().saturating_sub(LISTED)..].to_vec()
        }
        Steer::Add { prompt, repo } => {
            if !repo.is_absolute() {
                return Err(Error::input("give --repo as a whole path on that machine"));
            }
            let mut preparer = Preparer::new(home, repo.clone(), Mode::Queued, None);
            let options = TaskOptions { repo: Some(repo), ..TaskOptions::default() };
            let task = preparer.task(
                Draft { wanted: Wanted::Prompt(prompt), options, attachments: Vec::new() },
                &HashMap::new(),
            )?;
            client.apply_as(author, Op::Submit(preparer.finish(vec![task])?.0))?
        }
        Steer::Stop(id) => client.apply_as(author, Op::Stop(id))?,
        Steer::Retry(id) => client.apply_as(author, Op::Retry { id, changes: Default::default() })?,
        Steer::Answer(id, answer) => client.apply_as(author, Op::Answer { id, answer })?,
        Steer::Pause => client.apply_as(author, Op::Pause)?,
        Steer::Resume => client.apply_as(author, Op::Resume)?,
    };
    let shown = |id| {
        let task = store.task(id)?;
        let reason = task.reason.map(|reason| one_line(&reason, 500));
        Ok(
            json!({ "id": id, "state": task.state, "title": task.title, "reason": reason, "branch": task.branch }),
        )
    };
    ids.into_iter().map(shown).collect()
}
