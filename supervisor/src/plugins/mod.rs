//! Installing, updating, enabling and removing plugins.

mod files;
mod source;

use std::fs::File;
use std::path::Path;

use midwatch_config::{Installed, Manifest, Plugin, create_private_dir};
use midwatch_isolation::remove_tree;

use self::source::Source;
use crate::{Error, Home, Result, hooks, locks};

/// How many plugins one install may bring.
const MOST_AT_ONCE: usize = 50;

/// The installed plugins, locked against other changes. Nothing counts until the list is saved.
pub struct Plugins<'a> {
    home: &'a Home,
    installed: Installed,
    added: Vec<Plugin>,
    _lock: File,
}

impl<'a> Plugins<'a> {
    pub fn open(home: &'a Home) -> Result<Self> {
        let folder = Installed::folder(&home.paths);
        create_private_dir(&folder)?;
        let lock = locks::hold(&folder.join("lock"))?;
        Ok(Self { home, installed: Installed::load(&home.paths)?, added: Vec::new(), _lock: lock })
    }

    /// Returns it, after the dependencies that it brought.
    pub fn install(self, source: &str, cwd: &Path, hash: Option<&str>) -> Result<Vec<Plugin>> {
        self.fetch_and_save(&Source::parse(source, cwd), None, hash)
    }

    pub fn update(self, name: &str, hash: Option<&str>) -> Result<Vec<Plugin>> {
        let old = self.installed.0[self.place(name)?].clone();
        self.fetch_and_save(&Source::parse(&old.source, Path::new("")), Some(&old.name), hash)
    }

    pub fn enable(mut self, name: &str) -> Result<()> {
        let mut wanted = vec![name.to_owned()];
        while let Some(name) = wanted.pop() {
            let place = self.place(&name)?;
            let plugin = &mut self.installed.0[place];
            if !std::mem::replace(&mut plugin.enabled, true) {
                wanted.extend(plugin.dependencies.clone());
            }
        }
        self.save()
    }

    pub fn disable(mut self, name: &str) -> Result<()> {
        let place = self.place_if_unneeded(name, |other| other.enabled)?;
        self.installed.0[place].enabled = false;
        self.save()
    }

    pub fn remove(mut self, name: &str) -> Result<()> {
        let place = self.place_if_unneeded(name, |_| true)?;
        self.installed.0.remove(place);
        self.save()
    }

    fn place(&self, name: &str) -> Result<usize> {
        let place = self.installed.0.iter().position(|plugin| plugin.name.eq_ignore_ascii_case(name));
        place
            .ok_or_else(|| Error::Input(format!("no plugin {name} is installed; see `midwatch plugin list`")))
    }

    fn place_if_unneeded(&self, name: &str, counts: impl Fn(&Plugin) -> bool) -> Result<usize> {
        match self
            .installed
            .0
            .iter()
            .find(|other| counts(other) && other.dependencies.contains(&name.to_lowercase()))
        {
            Some(other) => {
                Err(Error::Input(format!("{} needs {name}; disable or remove that first", other.name)))
            }
            None => self.place(name),
        }
    }

    fn fetch_and_save(
        mut self,
        source: &Source,
        name: Option<&str>,
        hash: Option<&str>,
    ) -> Result<Vec<Plugin>> {
        let fetched = self.fetch(source, name, hash, &[]);
        match fetched {
            Ok(()) => self.save()?,
            Err(_) => self.sweep(&Installed::load(&self.home.paths)?),
        }
        fetched.map(|()| self.added).map_err(Error::Input)
    }

    /// `needed_by` is the chain of plugins that led to this one.
    fn fetch(
        &mut self,
        source: &Source,
        name: Option<&str>,
        hash: Option<&str>,
        needed_by: &[String],
    ) -> Result<(), String> {
        let (mut plugin, manifest) =
            self.unpack(source, name, hash).map_err(|why| format!("cannot install {source}: {why}"))?;
        let chain = [needed_by, std::slice::from_ref(&plugin.name)].concat();
        if self.added.len() + chain.len() > MOST_AT_ONCE {
            return Err(format!("{} needs more than {MOST_AT_ONCE} plugins", chain[0]));
        }
        for (name, given) in manifest.dependencies() {
            if let Some(back) = chain.iter().find(|earlier| self.leads_to(&name, earlier)) {
                let circle = if *back == name { name } else { format!("{name} -> ... -> {back}") };
                return Err(format!("the dependencies form a cycle: {} -> {circle}", chain.join(" -> ")));
            }
            let known = self.installed.0.iter().find(|known| known.name == name);
            let from = match (known, given, source) {
                (Some(known), ..) if known.enabled => continue,
                (Some(_), ..) => {
                    return Err(format!("{} needs {name}; run `midwatch plugin enable {name}`", plugin.name));
                }
                (None, Some(given), Source::Local(folder)) => Source::parse(given, folder),
                (None, Some(given), _) => source.leads_to(Source::parse(given, &plugin.folder))?,
                (None, None, Source::Listed { marketplace, .. }) => {
                    Source::Listed { name: name.clone(), marketplace: marketplace.clone() }
                }
                (None, None, _) => {
                    return Err(format!("{} needs the plugin `{name}`; install that first", plugin.name));
                }
            };
            self.fetch(&from, Some(&name), None, &chain)?;
        }
        if let Ok(place) = self.place(&plugin.name) {
            plugin.enabled = self.installed.0.remove(place).enabled;
        }
        self.installed.0.push(plugin.clone());
        self.added.push(plugin);
        Ok(())
    }

    /// Whether `from` is `to`, or needs it through plugins that are installed.
    fn leads_to(&self, from: &str, to: &str) -> bool {
        let mut needs = self
            .installed
            .0
            .iter()
            .filter(|plugin| plugin.name == from)
            .flat_map(|plugin| &plugin.dependencies);
        from == to || needs.any(|next| self.leads_to(next, to))
    }

    /// Puts its files in a folder named by their hash, and checks them.
    fn unpack(
        &self,
        source: &Source,
        name: Option<&str>,
        wanted: Option<&str>,
    ) -> Result<(Plugin, Manifest), String> {
        let (files, store) = (source.files(self.home)?, Installed::folder(&self.home.paths));
        let hash = files.hash();
        if wanted.is_some_and(|wanted| !wanted.trim().eq_ignore_ascii_case(&hash)) {
            return Err(format!("its hash is {hash}, not the one that you gave"));
        }
        let folder = store.join(&hash[..32]);
        if !folder.exists() {
            let draft = tempfile::tempdir_in(&store).map_err(|error| error.to_string())?;
            let written = files.write_to(draft.path()).and_then(|()| std::fs::rename(draft.path(), &folder));
            written.map_err(|error| error.to_string())?;
        }
        let manifest = Manifest::read(&folder)?;
        manifest.programs(&folder)?.0.iter().try_for_each(|hook| hooks::rules_of(hook).map(drop))?;
        let (found, source) = (&manifest.name, source.to_string());
        match (name, self.installed.0.iter().find(|old| old.name == *found && old.source != source)) {
            (Some(name), _) if name != found => return Err(format!("it calls itself {found}, not {name}")),
            (None, Some(old)) => {
                return Err(format!("{found} is installed from {}; remove that first", old.source));
            }
            _ => {}
        }
        let (version, dependencies) =
            (manifest.version.clone(), manifest.dependencies().map(|(name, _)| name).collect());
        Ok((
            Plugin { name: found.clone(), version, source, hash, enabled: true, dependencies, folder },
            manifest,
        ))
    }

    fn save(&self) -> Result<()> {
        self.installed.save(&self.home.paths)?;
        self.sweep(&self.installed);
        Ok(())
    }

    /// Removes the copies that `kept` does not list. One that stays goes next time.
    fn sweep(&self, kept: &Installed) {
        for entry in Installed::folder(&self.home.paths).read_dir().into_iter().flatten().flatten() {
            let name = entry.file_name();
            let is_a_copy = name.len() == 32 && name.as_encoded_bytes().iter().all(u8::is_ascii_hexdigit);
            if is_a_copy && kept.0.iter().all(|plugin| !plugin.folder.ends_with(&name)) {
                drop(remove_tree(&entry.path()));
            }
        }
    }
}
