//! Delivering the outbox to the desktop, a webhook and a command. At least once, and off the supervisor's thread.

use std::process::Stdio;
use std::time::Duration;

use jiff::Timestamp;
use midwatch_config::{Env, Settings, WebhookShape};
use midwatch_protocol::{NoticeKind, Notification, last_lines, one_line, printable};
use midwatch_queue::{Outgoing, Store, jittered_backoff};
use serde_json::json;

use crate::{Home, Result, block_on, own_command};

/// More than this many at once are told as one.
const MOST_AT_ONCE: usize = 5;
const FIRST_RETRY: Duration = Duration::from_secs(2);
/// About a day of waking time.
const MOST_TRIES: u32 = 40;
const DESKTOP_RETRIES: u32 = 3;
const DESKTOP_DEADLINE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy)]
enum Channel<'a> {
    Desktop,
    Webhook(&'a str),
    Command(&'a str),
}

/// Whether these variables belong to someone's login session, rather than to a server, a container or a test.
pub fn in_login_session(env: &Env) -> bool {
    let marks: &[&str] =
        if cfg!(target_os = "linux") { &["DBUS_SESSION_BUS_ADDRESS"] } else { &["TMPDIR", "USERPROFILE"] };
    marks.iter().any(|name| env.get(name).is_some())
}

fn channels<'a>(home: &Home, settings: &'a Settings) -> impl Iterator<Item = Channel<'a>> {
    let notify = &settings.notify;
    let desktop = (notify.desktop && in_login_session(&home.env)).then_some(Channel::Desktop);
    [
        desktop,
        notify.webhook.as_deref().map(Channel::Webhook),
        notify.command.as_deref().map(Channel::Command),
    ]
    .into_iter()
    .flatten()
}

/// Sends what is due. Returns what went wrong with channels that will be tried again.
pub fn deliver(home: &Home, settings: &Settings, store: &Store) -> Result<Vec<String>> {
    let (mut due, mut problems) = (store.due_notifications(Timestamp::now())?, Vec::new());
    block_on(async {
        for channel in channels(home, settings) {
            let mut unsent: Vec<_> =
                due.iter_mut().filter(|one| !one.reached.iter().any(|name| name == channel.name())).collect();
            let together = if unsent.len() > MOST_AT_ONCE { unsent.len() } else { 1 };
            for group in unsent.chunks_mut(together) {
                match channel.send(home, settings, &as_one(group), group[0].id, group[0].at).await {
                    Ok(()) => group.iter_mut().for_each(|one| one.reached.push(channel.name().into())),
                    Err(problem) => {
                        problems
                            .push(format!("a notification did not reach the {}: {problem}", channel.name()));
                        // Many a login session has no desktop, and never will.
                        for one in group
                            .iter_mut()
                            .filter(|one| matches!(channel, Channel::Desktop) && one.tries >= DESKTOP_RETRIES)
                        {
                            one.reached.push(channel.name().into());
                        }
                        break;
                    }
                }
            }
        }
    })?;
    let wanted: Vec<_> = channels(home, settings).map(Channel::name).collect();
    store.write(|| {
        due.iter().try_for_each(|one| {
            let done = one.tries >= MOST_TRIES
                || wanted.iter().all(|name| one.reached.iter().any(|reached| reached == name));
            store.settle_notification(
                one,
                (!done).then(|| Timestamp::now() + jittered_backoff(FIRST_RETRY, one.tries + 1)),
            )
        })
    })?;
    Ok(problems)
}

/// Sends `text` to each channel now, and says how each took it.
pub fn try_channels(home: &Home, text: String) -> Result<Vec<(&'static str, Result<(), String>)>> {
    let settings = home.settings(None)?.settings;
    let notification = Notification {
        kind: NoticeKind::Message,
        task: None,
        title: "a test".into(),
        body: text,
        local_only: false,
    };
    let send = |channel: Channel<'_>| {
        Ok((channel.name(), block_on(channel.send(home, &settings, &notification, 0, Timestamp::now()))?))
    };
    channels(home, &settings).map(send).collect()
}

fn as_one(group: &[&mut Outgoing]) -> Notification {
    if let [only] = group {
        return only.notification.clone();
    }
    let titles: Vec<_> = group.iter().rev().take(20).map(|one| one.notification.title.as_str()).collect();
    Notification {
        kind: NoticeKind::Digest,
        task: None,
        title: format!("{} things happened", group.len()),
        body: titles.join("\n"),
        local_only: false,
    }
}

impl Channel<'_> {
    fn name(self) -> &'static str {
        match self {
            Self::Desktop => "desktop",
            Self::Webhook(_) => "webhook",
            Self::Command(_) => "command",
        }
    }

    async fn send(
        self,
        home: &Home,
        settings: &Settings,
        notification: &Notification,
        id: i64,
        at: Timestamp,
    ) -> Result<(), String> {
        let Notification { kind, task, .. } = notification;
        // A command may well pass it on, so it is told no more than a webhook.
        let discreet = (notification.local_only || settings.defaults.local_only == Some(true))
            && !matches!(self, Self::Desktop);
        let body =
            if discreet { "The details stay on the machine.".into() } else { printable(&notification.body) };
        let title = format!("midwatch: {}", notification.title);
        let whole = json!({ "id": id, "at": at, "kind": kind, "task": task, "title": title, "body": body });
        match self {
            Self::Desktop => show_on_desktop(&home.env, &title, &body).await,
            Self::Webhook(url) => {
                let as_json = vec![("content-type", "application/json")];
                let (headers, payload) = match settings.notify.format.unwrap_or_else(|| shape_for(url)) {
                    WebhookShape::Json => (as_json, whole.to_string()),
                    WebhookShape::Slack => (
                        as_json,
                        json!({ "text": escape_markup(&format!("{title}\n{body}")), "mrkdwn": false })
                            .to_string(),
                    ),
                    WebhookShape::Ntfy => (vec![("title", &*title)], body.into_owned()),
                };
                midwatch_providers::post(&home.env, settings.ca_bundle.as_deref(), url, &headers, payload)
                    .await
            }
            Self::Command(line) => {
                let mut env = home.env.clone();
                let told = [
                    ("MIDWATCH_TITLE", title),
                    ("MIDWATCH_BODY", body.into()),
                    ("MIDWATCH_JSON", whole.to_string()),
                ];
                env.0.extend(told.map(|(name, value)| (name.into(), value)));
                let output = own_command::run(line, &home.paths.config, env)
                    .await
                    .map_err(|error| error.to_string())?;
                match output.exit.success() {
                    true => Ok(()),
                    false => Err(format!("{} {}", output.exit, one_line(last_lines(&output.text, 1), 200))),
                }
            }
        }
    }
}

fn shape_for(url: &str) -> WebhookShape {
    match url.split('/').nth(2) {
        Some("hooks.slack.com") => WebhookShape::Slack,
        Some("ntfy.sh") => WebhookShape::Ntfy,
        _ => WebhookShape::Json,
    }
}

/// For Slack, desktop notification servers and XML alike.
pub fn escape_markup(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// The text travels as arguments or variables, never as part of a script.
async fn show_on_desktop(env: &Env, title: &str, body: &str) -> Result<(), String> {
    const BALLOON: &str = "Add-Type -AssemblyName System.Windows.Forms; $n = New-Object System.Windows.Forms.NotifyIcon; \
        $n.Icon = [System.Drawing.SystemIcons]::Information; $n.Visible = $true; \
        $n.ShowBalloonTip(5000, $env:MIDWATCH_TITLE, $env:MIDWATCH_BODY, 'None'); Start-Sleep 5; $n.Dispose()";
    const SHOW: &str = "display notification (item 2 of argv) with title (item 1 of argv)";
    let escaped = escape_markup(body).replace('\\', "\\\\");
    let line: &[&str] = match std::env::consts::OS {
        "macos" => &["osascript", "-e", "on run argv", "-e", SHOW, "-e", "end run", title, body],
        "windows" => {
            &["powershell", "-NoProfile", "-NonInteractive", "-WindowStyle", "Hidden", "-Command", BALLOON]
        }
        _ => &["notify-send", "--app-name=midwatch", "--", title, &escaped],
    };
    let mut command = tokio::process::Command::new(line[0]);
    command.args(&line[1..]).env_clear().envs(&env.0).env("MIDWATCH_TITLE", title).env("MIDWATCH_BODY", body);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
    match tokio::time::timeout(DESKTOP_DEADLINE, command.status()).await {
        Ok(Ok(status)) if status.success() => Ok(()),
        Ok(Ok(status)) => {
            Err(format!("{} failed ({status}); `notify.desktop = false` turns it off", line[0]))
        }
        Ok(Err(error)) => {
            Err(format!("cannot run {} ({error}); install it, or set `notify.desktop = false`", line[0]))
        }
        Err(_) => Err(format!("{} did not end", line[0])),
    }
}
