//! Running one command or HTTP hook, and reading what it says.

mod reply;

use std::cell::OnceCell;
use std::path::Path;
use std::pin::Pin;
use std::time::Duration;

use midwatch_agent::Rules;
use midwatch_config::{Hook, HookEvent, HookKind, Permissions, expand};
use midwatch_isolation::{Command, Exit, Network, Piped, Reader, Sandbox};
use midwatch_mcp::{Surroundings, detach};
use midwatch_protocol::{Ruling, TaskId, last_lines, one_line};
use midwatch_providers::{Route, is_loopback, read_up_to, root_cause};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub use self::reply::{Reply, from_model};
use crate::{Home, block_on, log};

const USUAL_TIMEOUT: Duration = Duration::from_secs(60);
const MOST_OUTPUT: usize = 64 << 10;
/// How long after a hook's exit its output is waited for, since something that it started may hold the pipes.
const LAST_OUTPUT: Duration = Duration::from_secs(1);

/// The error says how the hook failed.
pub type Running = Pin<Box<dyn Future<Output = Result<Reply, String>> + Send>>;

/// Dropping it ends every hook that runs outside the sandbox.
pub struct Launcher {
    around: Surroundings,
    outside: OnceCell<Sandbox>,
}

/// The matchers of a hook about tool calls, as rules.
pub fn rules_of(hook: &Hook) -> Result<Rules, String> {
    let deny = if hook.event.is_about_a_call() { hook.matcher.clone() } else { Vec::new() };
    Rules::parse(&Permissions { deny, ..Permissions::default() })
        .map_err(|error| format!("the matcher of {}: {error}", label(hook)))
}

/// Leaves out a URL, which may be a secret.
pub fn label(hook: &Hook) -> String {
    match hook.kind() {
        HookKind::Http => format!("the {:?} HTTP hook", hook.event),
        _ => format!("the {:?} hook `{}`", hook.event, one_line(hook.action(), 60)),
    }
}

pub async fn in_time<T>(
    timeout: Option<midwatch_config::Span>,
    work: impl Future<Output = Result<T, String>>,
) -> Result<T, String> {
    let timeout = timeout.map_or(USUAL_TIMEOUT, |timeout| timeout.0);
    tokio::time::timeout(timeout, work)
        .await
        .unwrap_or_else(|_| Err(format!("it did not end within {timeout:?}")))
}

impl Launcher {
    pub fn new(around: Surroundings) -> Self {
        Self { around, outside: OnceCell::new() }
    }

    pub async fn start(
        &self,
        hook: &Hook,
        input: &Value,
        sandbox: Option<&Sandbox>,
    ) -> Result<Running, String> {
        let running = match hook.kind() {
            HookKind::Http => self.post(hook, input)?,
            _ => Box::pin(converse(self.spawn(hook, sandbox).await?, format!("{input}\n"))),
        };
        Ok(Box::pin(in_time(hook.timeout, running)))
    }

    async fn spawn(&self, hook: &Hook, sandbox: Option<&Sandbox>) -> Result<Piped, String> {
        let (around, command) = (&self.around, Command::shell(hook.action()));
        // Nothing else would keep a local-only task's words on this machine.
        let spawned = if hook.is_sandboxed() || around.local_only {
            let sandbox = sandbox.ok_or("it may run only in a task's sandbox, and there is none")?;
            let folders =
                [("PROJECT_DIR", Some(sandbox.files().workdir())), ("PLUGIN_ROOT", hook.plugin.as_deref())];
            let variables =
                folders.into_iter().filter_map(|(name, folder)| Some((name, folder?.display().to_string())));
            let variables = variables.flat_map(|(name, folder)| {
                ["MIDWATCH", "CLAUDE"].map(|maker| (format!("{maker}_{name}"), folder.clone()))
            });
            sandbox.spawn(&command.added_env(variables.collect())).await
        } else {
            let home = format!("{}/", around.env.get("HOME").unwrap_or_default());
            let line = hook.action().replace(['"', '\''], "");
            let line =
                ["~/", "$HOME/", "${HOME}/"].iter().fold(line, |line, short| line.replace(short, &home));
            let words: Vec<_> = line.split_whitespace().map(String::from).collect();
            let command = detach(command, &words, around)?;
            let outside = match self.outside.get() {
                Some(outside) => outside,
                None => {
                    let started = Sandbox::unconfined().map_err(|error| error.to_string())?;
                    self.outside.get_or_init(|| started)
                }
            };
            outside.spawn(&command).await
        };
        spawned.map_err(|error| error.to_string())
    }

    fn post(&self, hook: &Hook, input: &Value) -> Result<Running, String> {
        let around = &self.around;
        let url = expand(hook.action(), &around.env)?
            .parse()
            .map_err(|error| format!("its URL is not valid: {error}"))?;
        if hook.is_sandboxed() || (around.local_only && !is_loopback(&url)) {
            around.check_reach(&url)?;
        }
        let client = around.route.client(&url).map_err(|fault| fault.message)?;
        let mut request = client.post(url).header("content-type", "application/json").body(input.to_string());
        for (name, value) in &hook.headers {
            request = request.header(name, expand(value, &around.env)?);
        }
        Ok(Box::pin(async move {
            let response = request.send().await.map_err(|error| root_cause(&error.without_url()))?;
            if !response.status().is_success() {
                return Err(format!("HTTP {}", response.status()));
            }
            let mut body = Vec::new();
            read_up_to(response, MOST_OUTPUT + 1, &mut body)
                .await
                .map_err(|error| root_cause(&error.without_url()))?;
            Reply::read(&text_of(&body)?)
        }))
    }
}

fn text_of(output: &[u8]) -> Result<String, String> {
    if output.len() > MOST_OUTPUT {
        return Err(format!("it wrote more than {} KiB", MOST_OUTPUT >> 10));
    }
    Ok(String::from_utf8_lossy(output).trim_start_matches('\u{feff}').trim().into())
}

async fn converse(piped: Piped, input: String) -> Result<Reply, String> {
    let Piped { process, mut stdin, stdout, stderr } = piped;
    let (mut said, mut complained) = (Vec::new(), Vec::new());
    async fn collect(pipe: Reader, into: &mut Vec<u8>) -> Result<(), String> {
        drop(pipe.take(MOST_OUTPUT as u64 + 1).read_to_end(into).await);
        text_of(into).map(drop)
    }
    // A hook need not read its input.
    let feed = async move {
        drop(stdin.write_all(input.as_bytes()).await);
        drop(stdin.shutdown().await);
        Ok(())
    };
    let lingering = async {
        process.wait().await;
        tokio::time::sleep(LAST_OUTPUT).await;
    };
    tokio::select! {
        biased;
        read = async { tokio::try_join!(feed, collect(stdout, &mut said), collect(stderr, &mut complained)) } => read.map(drop)?,
        () = lingering => {}
    }
    match (process.wait().await, text_of(&complained)?) {
        (Some(Exit::Code(0)), _) => Reply::read(&text_of(&said)?),
        (Some(Exit::Code(2)), why) => Ok(Ruling { block: Some(why), ..Ruling::default() }.into()),
        (Some(exit), why) => Err(format!("{exit} {}", one_line(last_lines(&why, 3), 300)).trim_end().into()),
        (None, _) => Err("it was ended".into()),
    }
}

/// Tells the user's own hooks of a checkout that was cleaned up. Failures go to the supervisor's log.
pub fn checkout_removed(home: &Home, task: TaskId, folder: &Path, local_only: bool) -> crate::Result<()> {
    let settings = home.settings(None).unwrap_or_default().settings;
    for hook in settings.hooks.iter().filter(|hook| hook.is_own && hook.event == HookEvent::WorktreeRemove) {
        let launcher = Launcher::new(Surroundings {
            paths: home.paths.clone(),
            env: home.env.clone(),
            plain_env: home.split_env(&home.catalog(&settings).key_variables()).0,
            route: Route::from_env(&home.env, settings.ca_bundle.as_deref()),
            network: Network::Off,
            local_only,
            changeable: vec![home.paths.tasks()],
        });
        let input =
            json!({"hook_event_name": hook.event, "session_id": task.to_string(), "worktree_path": folder});
        if let Err(problem) = block_on(async move { launcher.start(hook, &input, None).await?.await })? {
            log::write(&home.paths, format!("{} failed: {problem}", label(hook)));
        }
    }
    Ok(())
}
