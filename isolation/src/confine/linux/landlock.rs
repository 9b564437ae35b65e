//! The rules as a Landlock ruleset.

use std::path::Path;
use std::{fs, io};

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, NetPort, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError, Scope,
};
use rustix::fs::{FileType, fstat};

use super::{DEVICES, open_without_links};
use crate::enforcement::Mechanisms;
use crate::rules::{Access, Rules};

/// 0 when the kernel has no Landlock.
pub(super) fn kernel_abi() -> u32 {
    const ASK_VERSION: libc::c_uint = 1;
    // SAFETY: with this flag the call reads no memory.
    unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, ASK_VERSION) }
        .try_into()
        .unwrap_or(0)
}

pub(super) fn restrict(rules: &Rules, mechanisms: Mechanisms, proxy_port: Option<u16>) -> io::Result<()> {
    apply(rules, mechanisms, proxy_port)
        .map_err(|error| io::Error::other(format!("Landlock failed ({error})")))
}

fn apply(rules: &Rules, mechanisms: Mechanisms, proxy_port: Option<u16>) -> Result<(), RulesetError> {
    let abi = ABI::from(mechanisms.landlock_abi as i32);
    let proxy_port = proxy_port.filter(|_| !mechanisms.namespaces);
    let mut ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(abi))?;
    if mechanisms.landlock_abi >= 6 {
        ruleset = ruleset.scope(Scope::Signal | Scope::AbstractUnixSocket)?;
    }
    if proxy_port.is_some() {
        ruleset = ruleset.handle_access(AccessNet::BindTcp | AccessNet::ConnectTcp)?;
    }
    let mut builder = Builder { ruleset: ruleset.create()?, abi, rules };
    if let Some(port) = proxy_port {
        (&mut builder.ruleset).add_rule(NetPort::new(port, AccessNet::ConnectTcp))?;
    }
    if mechanisms.namespaces {
        // What is hidden or read-only is so by its mount.
        builder.add(Path::new("/"), builder.rights(Access::Read))?;
        let writable = rules
            .grants
            .iter()
            .filter(|(_, access)| **access == Access::Write)
            .map(|(path, _)| path.as_path());
        for path in writable.chain(["/tmp", "/dev"].map(Path::new)) {
            builder.add(path, builder.rights(Access::Write))?;
        }
    } else {
        for (path, access) in rules.grants.iter().filter(|(_, access)| **access != Access::Hidden) {
            builder.add_around_narrower(path, *access)?;
        }
        builder.add(Path::new("/proc"), builder.rights(Access::Read))?;
        for device in DEVICES {
            builder.add(Path::new(device), builder.rights(Access::Write))?;
        }
    }
    builder.ruleset.restrict_self().map(drop)
}

struct Builder<'a> {
    ruleset: RulesetCreated,
    abi: ABI,
    rules: &'a Rules,
}

impl Builder<'_> {
    fn rights(&self, access: Access) -> BitFlags<AccessFs> {
        match access {
            // For the folders above a hidden one, which have to be listed.
            Access::Hidden => AccessFs::ReadDir.into(),
            Access::Read => AccessFs::from_read(self.abi),
            Access::Write => AccessFs::from_all(self.abi) & !(AccessFs::MakeChar | AccessFs::MakeBlock),
        }
    }

    /// A path that cannot be opened is left without rights.
    fn add(&mut self, path: &Path, mut rights: BitFlags<AccessFs>) -> Result<(), RulesetError> {
        let Ok(opened) = open_without_links(path) else { return Ok(()) };
        if !fstat(&opened).is_ok_and(|status| FileType::from_raw_mode(status.st_mode).is_dir()) {
            rights &= AccessFs::from_file(self.abi);
        }
        (&mut self.ruleset).add_rule(PathBeneath::new(opened, rights)).map(drop)
    }

    /// Rights reach everything beneath a folder and cannot be taken back. So a folder that holds something
    /// narrower gets only that much itself, and its other entries get the rest one by one.
    fn add_around_narrower(&mut self, path: &Path, access: Access) -> Result<(), RulesetError> {
        let rules = self.rules;
        let beneath = rules.grants.range(path.to_owned()..).take_while(|(inner, _)| inner.starts_with(path));
        let narrowest = beneath.map(|(_, access)| *access).fold(access, Access::min);
        self.add(path, self.rights(narrowest))?;
        if narrowest < access {
            let entries = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
            for entry in entries.filter(|entry| !rules.grants.contains_key(entry)) {
                self.add_around_narrower(&entry, access)?;
            }
        }
        Ok(())
    }
}
