//! The supervisor's side of the thread that deals with other machines.

use super::Supervisor;
use crate::Result;
use crate::remote::Abroad;

impl Supervisor<'_> {
    /// Starts the thread if need be.
    pub(super) fn abroad(&mut self) -> &Abroad {
        self.abroad.take_if(|abroad| abroad.has_stopped());
        self.abroad.get_or_insert_with(|| {
            Abroad::start(self.home, &self.settings.current, &self.keyring, self.happenings.clone())
        })
    }

    /// Whether other machines count on this supervisor. If they do, the thread is running on return.
    pub(super) fn stays_for_others(&mut self) -> Result<bool> {
        Ok(self.store.has_memberships()?.then(|| self.abroad()).is_some())
    }

    pub(super) fn tell_abroad(&self) {
        self.abroad.iter().for_each(|abroad| abroad.learn(&self.settings.current, &self.keyring));
    }
}
