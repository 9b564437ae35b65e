//! A process that lasts beside the task's commands: a server, a background job or a terminal.

use std::future::Future;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::Exit;

pub type Reader = Box<dyn AsyncRead + Send + Unpin>;
pub type Writer = Box<dyn AsyncWrite + Send + Unpin>;

pub struct Piped {
    pub process: Process,
    pub stdin: Writer,
    pub stdout: Reader,
    pub stderr: Reader,
}

/// Dropping it ends the process and its descendants.
pub struct Process {
    exit: watch::Receiver<Option<Exit>>,
    watcher: JoinHandle<()>,
}

impl Process {
    /// Dropping `ended` must end the process.
    pub(crate) fn new(ended: impl Future<Output = Exit> + Send + 'static) -> Process {
        let (sender, exit) = watch::channel(None);
        Process { exit, watcher: tokio::spawn(async move { _ = sender.send(Some(ended.await)) }) }
    }

    /// `None` while it runs.
    pub fn exit(&self) -> Option<Exit> {
        *self.exit.borrow()
    }

    pub async fn wait(&self) -> Option<Exit> {
        self.exit.clone().wait_for(Option::is_some).await.ok().and_then(|exit| *exit)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.watcher.abort();
    }
}
