//! Text that is too long, and options that would only pretend.

use midwatch_config::TaskOptions;

use crate::{Error, Result};

/// One argument to `sh -c` cannot be much longer.
pub(super) const MAX_COMMAND_BYTES: usize = 120 << 10;

pub(super) fn check_text(what: &str, text: &str, limit: usize) -> Result<()> {
    if text.len() > limit {
        let size =
            if limit >= 1 << 20 { format!("{} MiB", limit >> 20) } else { format!("{} KiB", limit >> 10) };
        return Err(Error::Input(format!(
            "the {what} is over the limit of {size}; put the bulk in a file and name that"
        )));
    }
    if text.trim().is_empty() || text.contains('\0') {
        return Err(Error::Input(format!("the {what} is empty or is not text; say what to do")));
    }
    Ok(())
}

/// A shell task has no model and no sandbox, so an option for either would only pretend.
pub(super) fn refuse_agent_options(options: &TaskOptions) -> Result<()> {
    match differing_option(options, &options.for_shell()) {
        Some(name) => Err(Error::Input(format!(
            "--{name} does not apply to a shell command, which has no model and no sandbox; leave it out"
        ))),
        None => Ok(()),
    }
}

/// The flag of an option that `all` sets and `allowed` does not.
pub(super) fn differing_option(all: &TaskOptions, allowed: &TaskOptions) -> Option<String> {
    if all == allowed {
        return None;
    }
    let (all, allowed) = (serde_json::json!(all), serde_json::json!(allowed));
    all.as_object()?
        .iter()
        .find(|(name, value)| allowed[name] != **value)
        .map(|(name, _)| name.replace('_', "-"))
}
