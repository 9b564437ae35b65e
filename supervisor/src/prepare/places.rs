//! Where a task is to run, when that is not this machine.

use midwatch_config::{Hook, Settings, Switch, TaskOptions, tidy_labels};
use midwatch_peer::Team;
use midwatch_protocol::{AgentWork, Away, On, Place, Wish, Work};
use midwatch_queue::Store;

use super::{Mode, Preparer};
use crate::remote::{Advert, MESH, Membership, counts_as_local, membership_name, mesh_folder};
use crate::{Error, Result};

pub(super) struct Destination {
    wish: Wish,
    names_a_model: bool,
    /// Someone there may pay, so it is no mistake to have no model or key here.
    may_pay: bool,
}

impl Destination {
    /// Members pay for their own calls, so this machine's models are beside the point.
    fn is_a_pool(&self) -> bool {
        matches!(self.wish.on, On::Pool(_))
    }
}

impl Preparer<'_> {
    fn store(&mut self) -> Result<&Store> {
        match &mut self.store {
            Some(store) => Ok(store),
            none => Ok(none.insert(self.home.open_store()?)),
        }
    }

    /// `given` is what the user asked for; `options` has the defaults too. `hooks` bind the task here.
    pub(super) fn destination(
        &mut self,
        given: &TaskOptions,
        options: &TaskOptions,
        hooks: &[Hook],
        settings: &Settings,
    ) -> Result<Option<Destination>> {
        let labels = tidy_labels(&options.label).map_err(Error::Input)?;
        let on = match (options.on.as_deref().map(str::trim), self.mode) {
            (Some(_), Mode::Foreground) if given.on.is_some() => {
                return Err(Error::input(
                    "`run` works on this machine; for another use `midwatch add --wait --on ...`",
                ));
            }
            (None, _) if !given.label.is_empty() => {
                return Err(Error::input("--label chooses among machines; add `--on any`"));
            }
            (None, _) | (_, Mode::Foreground) => return Ok(None),
            (Some(on), Mode::Queued) => on,
        };
        refuse_what_cannot_travel(options)?;
        if let Some(hook) = hooks.iter().find(|hook| hook.keeps_tasks_here()) {
            let way_out =
                if hook.plugin.is_some() { "disable its plugin" } else { "give it `skip_elsewhere = true`" };
            let why = format!(
                "your {} hook can block and runs only on this machine, so the task stays here; to let it go, {way_out}",
                hook.event
            );
            if !on.eq_ignore_ascii_case("any") || !labels.is_empty() {
                return Err(Error::Input(why));
            }
            self.notes.insert(why);
            return Ok(None);
        }
        if !hooks.is_empty() {
            self.notes.insert("your hooks do not run for a task on another machine".into());
        }
        let (network, local_only) =
            (options.network.clone().unwrap_or_default(), options.local_only == Some(true));
        let (mut wish, names_a_model) =
            (Wish { on: On::Any, labels, network, local_only }, given.model.is_some());
        if let Some((_, pool)) = on.split_once(':').filter(|(kind, _)| kind.eq_ignore_ascii_case("pool")) {
            let pool = pool.trim().to_lowercase();
            if self.store()?.record::<Membership>(membership_name(&pool))?.is_none() {
                return Err(Error::Input(format!(
                    "this machine is not in pool {pool}; `midwatch pool join {pool} --url URL --slots 0` lets it submit"
                )));
            }
            if local_only {
                return Err(Error::input(
                    "a local-only task stays on this machine, so it cannot go to a pool",
                ));
            }
            wish.on = On::Pool(pool);
            return Ok(Some(Destination { wish, names_a_model, may_pay: true }));
        }
        if self.store()?.record::<Membership>(MESH)?.is_none() {
            return Err(Error::input("--on needs the mesh, which is off; `midwatch peer share` turns it on"));
        }
        let team = Team::load(&mesh_folder(&self.home.paths))?;
        let named = (!on.eq_ignore_ascii_case("any")).then(|| team.find(on)).transpose()?;
        if local_only && !counts_as_local(settings, &team) {
            let how = format!("set local_team = \"{}\" under [mesh] to let it use your team", team.name);
            if named.is_some() || !wish.labels.is_empty() {
                return Err(Error::Input(format!("a local-only task stays on this machine; {how}")));
            }
            self.notes.insert(format!("a local-only task stays on this machine; {how}"));
            return Ok(None);
        }
        let mut adverts = team.members.iter().filter(|(id, _)| named.is_none_or(|(wanted, _)| wanted == *id));
        let may_pay = adverts.any(|(_, member)| Advert::of(member).is_some_and(|advert| advert.pays));
        if let Some((id, member)) = named {
            wish.on = On::Peer(id.as_str().into());
            let objection = Advert::objection(Advert::of(member).as_ref(), &wish);
            self.notes
                .extend(objection.map(|why| format!("the task will wait for {}: {why}", member.card.name)));
        }
        Ok(Some(Destination { wish, names_a_model, may_pay }))
    }

    /// Returns whether `choose` found models here. If not, the names stay as given, for a host that pays.
    pub(super) fn find_payer(
        &mut self,
        destination: Option<&Destination>,
        work: &mut AgentWork,
        options: &TaskOptions,
        choose: impl FnOnce(&mut Self, &mut AgentWork) -> Result<()>,
    ) -> Result<bool> {
        if !destination.is_some_and(Destination::is_a_pool) {
            match choose(self, work) {
                Err(error) if destination.is_some_and(|destination| destination.may_pay) => {
                    self.notes
                        .insert(format!("the task can run only where its host pays, since here: {error}"));
                }
                chosen => return chosen.map(|()| true),
            }
        }
        (work.model, work.fallback) = (options.model.clone().unwrap_or_default(), options.fallback.clone());
        work.goal_model = options.goal_model.clone().filter(|name| !name.is_empty() && !work.read_only);
        Ok(false)
    }

    /// `has_model` says whether this machine could pay for the task.
    pub(super) fn send_away(
        &mut self,
        destination: Destination,
        work: &Work,
        options: &TaskOptions,
        dir: &std::path::Path,
        has_model: bool,
    ) -> Result<Place> {
        let (Destination { wish, names_a_model, .. }, project) =
            (destination, midwatch_config::project_root(dir));
        let shell = match work {
            Work::Agent(_) => None,
            Work::Shell(_) => {
                let in_repository = project.join(".git").exists();
                let checkout = in_repository
                    .then(|| self.repositories.checkout(self.home, dir, options, &mut self.notes));
                Some(AgentWork {
                    checkout: checkout.transpose()?,
                    network: wish.network.clone(),
                    ..AgentWork::default()
                })
            }
        };
        let uses_lfs = || {
            std::fs::read_to_string(project.join(".gitattributes"))
                .is_ok_and(|text| text.contains("filter=lfs"))
        };
        if project.join(".gitmodules").exists() || uses_lfs() {
            self.notes.insert(
                "submodules and LFS content do not travel: another machine sees empty folders and pointers"
                    .into(),
            );
        }
        let here_too = wish.on == On::Any && wish.labels.is_empty() && has_model;
        Ok(Place::Away(Box::new(Away {
            wish,
            here_too,
            host_must_pay: !has_model,
            any_model: !names_a_model,
            shell,
        })))
    }
}

fn refuse_what_cannot_travel(options: &TaskOptions) -> Result<()> {
    let local = [
        ("--in-place", options.in_place == Some(true)),
        ("--sandbox off", options.sandbox == Some(Switch::Off)),
        ("--read", !options.read.is_empty()),
        ("--write", !options.write.is_empty()),
        ("--copy", !options.copy.is_empty()),
    ];
    match local.into_iter().find(|(_, is_set)| *is_set) {
        Some((name, _)) => Err(Error::Input(format!(
            "{name} is about this machine, so it cannot go with --on; leave one out"
        ))),
        None => Ok(()),
    }
}
