//! Having the system start the supervisor at login: a systemd user unit, a launchd agent or a scheduled task.

use std::path::{Path, PathBuf};

use midwatch_config::{Settings, digest, write_private};
use midwatch_protocol::one_line;

use crate::notifications::escape_markup;
use crate::{Error, Home, Result, Role};

/// What the supervisor itself needs. Tasks and routines bring their own environments.
const KEPT: [&str; 8] = [
    "PATH",
    "MIDWATCH_HOME",
    "MIDWATCH_STATE",
    "XDG_CONFIG_HOME",
    "XDG_STATE_HOME",
    "https_proxy",
    "HTTPS_PROXY",
    "no_proxy",
];

pub struct Service {
    pub file: PathBuf,
    pub text: String,
    enable: Vec<Vec<String>>,
    disable: Vec<Vec<String>>,
}

#[derive(Clone, Copy)]
enum Manager {
    Systemd,
    Launchd,
    TaskScheduler,
}

impl Service {
    pub fn of(home: &Home) -> Result<Self> {
        let manager = match std::env::consts::OS {
            "macos" => Manager::Launchd,
            "windows" => Manager::TaskScheduler,
            _ => Manager::Systemd,
        };
        let program = std::env::current_exe().map_err(Error::io("find this program"))?;
        Self::describe(home, manager, &program.to_string_lossy())
    }

    fn describe(home: &Home, manager: Manager, program: &str) -> Result<Self> {
        let plain = home.split_env_leniently().0;
        let env: Vec<_> = KEPT.into_iter().filter_map(|name| Some((name, plain.get(name)?))).collect();
        if let Some((name, _)) = env
            .iter()
            .chain([&("this program's path", program)])
            .find(|(_, value)| value.contains(char::is_control))
        {
            return Err(Error::Input(format!(
                "{name} holds a control character, which a service cannot be given"
            )));
        }
        // Each separate queue gets a service of its own.
        let is_separate = env.iter().any(|(name, _)| name.starts_with("MIDWATCH_"));
        let mark = digest(home.paths.state.as_os_str().as_encoded_bytes());
        let name = if is_separate { format!("midwatch-{mark:.8}") } else { "midwatch".into() };
        let user_home =
            || home.env.get("HOME").map(PathBuf::from).ok_or_else(|| Error::input("HOME is not set; set it"));
        let lines = |lines: &[&[&str]]| {
            lines.iter().map(|line| line.iter().map(|word| word.to_string()).collect()).collect()
        };
        Ok(match manager {
            Manager::Systemd => {
                let config = home
                    .env
                    .get("XDG_CONFIG_HOME")
                    .map_or_else(|| Ok::<_, Error>(user_home()?.join(".config")), |dir| Ok(dir.into()))?;
                let unit = format!("{name}.service");
                Self {
                    file: config.join("systemd/user").join(&unit),
                    text: systemd_unit(program, &env),
                    enable: lines(&[
                        &["systemctl", "--user", "daemon-reload"],
                        &["systemctl", "--user", "enable", "--now", &unit],
                    ]),
                    disable: lines(&[&["systemctl", "--user", "disable", &unit]]),
                }
            }
            Manager::Launchd => {
                let file = user_home()?.join(format!("Library/LaunchAgents/{name}.plist"));
                let path = file.to_string_lossy().into_owned();
                Self {
                    text: launchd_agent(&name, program, &env),
                    enable: lines(&[&["launchctl", "load", "-w", &path]]),
                    disable: lines(&[&["launchctl", "unload", &path]]),
                    file,
                }
            }
            Manager::TaskScheduler => {
                let file = home.paths.state.join("service.xml");
                let user = ["USERDOMAIN", "USERNAME"]
                    .iter()
                    .filter_map(|name| home.env.get(name))
                    .collect::<Vec<_>>()
                    .join("\\");
                Self {
                    text: scheduled_task(&user, program, &env),
                    enable: lines(&[&[
                        "schtasks",
                        "/Create",
                        "/F",
                        "/TN",
                        &name,
                        "/XML",
                        &file.to_string_lossy(),
                    ]]),
                    disable: lines(&[&["schtasks", "/Delete", "/F", "/TN", &name]]),
                    file,
                }
            }
        })
    }

    pub fn is_installed(&self) -> bool {
        self.file.exists()
    }

    /// Leaves no file behind if the service manager refuses it.
    pub fn install(&self, home: &Home) -> Result<()> {
        let utf16 = || format!("\u{feff}{}", self.text).encode_utf16().flat_map(u16::to_le_bytes).collect();
        write_private(&self.file, &if cfg!(windows) { utf16() } else { self.text.clone().into_bytes() })?;
        run_all(home, &self.enable).inspect_err(|_| drop(std::fs::remove_file(&self.file)))
    }

    pub fn uninstall(&self, home: &Home) -> Result<()> {
        run_all(home, &self.disable)?;
        std::fs::remove_file(&self.file).map_err(Error::io(format!("remove {}", self.file.display())))
    }
}

fn run_all(home: &Home, lines: &[Vec<String>]) -> Result<()> {
    for line in lines {
        let output =
            std::process::Command::new(&line[0]).args(&line[1..]).env_clear().envs(&home.env.0).output();
        let problem = match output {
            Ok(output) if output.status.success() => continue,
            Ok(output) => one_line(&String::from_utf8_lossy(&output.stderr), 300),
            Err(error) => error.to_string(),
        };
        return Err(Error::Failed(format!(
            "`{}` failed ({problem}); with no service manager, run `midwatch daemon start` when you log in",
            line.join(" ")
        )));
    }
    Ok(())
}

/// A note if systemd would end the user's services at logout.
pub fn lingering_note(home: &Home) -> Option<String> {
    let lingers = Path::new("/var/lib/systemd/linger").join(home.person().to_string()).exists();
    (cfg!(target_os = "linux") && !lingers)
        .then(|| "it runs only while you are logged in; `loginctl enable-linger` lifts that".into())
}

/// A note for each key that is in the environment and nowhere else; with `only`, for the key of that source.
pub fn keys_lost_at_reboot(home: &Home, settings: &Settings, only: Option<&str>) -> Vec<String> {
    let catalog = home.catalog(settings);
    let rebooted = Home { paths: home.paths.clone(), env: home.split_env(&catalog.key_variables()).0 };
    let kept = rebooted.catalog(settings).providers();
    let lost = catalog.providers().into_iter().zip(kept).filter(|(_, kept)| kept.key_source.is_none());
    let note = |(midwatch_providers::ProviderStatus { id, key_source, .. }, _)| {
        let source = key_source.filter(|source| only.is_none_or(|only| only == source))?;
        Some(format!(
            "the key for {id} is only in {source}, which a reboot loses; `midwatch login {id}` stores it"
        ))
    };
    lost.filter_map(note).collect()
}

fn systemd_unit(program: &str, env: &[(&str, &str)]) -> String {
    let quoted =
        |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('%', "%%"));
    let variables: String = env
        .iter()
        .map(|(name, value)| format!("Environment={}\n", quoted(&format!("{name}={value}"))))
        .collect();
    format!(
        "[Unit]\nDescription=midwatch supervisor\n\n[Service]\nExecStart={} {}\n{variables}Restart=on-failure\nRestartSec=5\n\
         # Workers outlive the supervisor, and a command that runs out of memory takes nothing else with it.\n\
         KillMode=process\nOOMPolicy=continue\n\n[Install]\nWantedBy=default.target\n",
        quoted(program),
        Role::Supervisor.argument()
    )
}

fn launchd_agent(name: &str, program: &str, env: &[(&str, &str)]) -> String {
    let variables: String = env
        .iter()
        .map(|(name, value)| format!("    <key>{name}</key><string>{}</string>\n", escape_markup(value)))
        .collect();
    let (program, role) = (escape_markup(program), Role::Supervisor.argument());
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<plist version="1.0">
<dict>
  <key>Label</key><string>{name}</string>
  <key>ProgramArguments</key><array><string>{program}</string><string>{role}</string></array>
  <key>EnvironmentVariables</key>
  <dict>
{variables}  </dict>
  <key>RunAtLoad</key><true/>
  <key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>
  <key>AbandonProcessGroup</key><true/>
</dict>
</plist>
"#
    )
}

/// A scheduled task has no variables of its own, so `cmd` sets those that name the queue.
fn scheduled_task(user: &str, program: &str, env: &[(&str, &str)]) -> String {
    let own = env.iter().filter(|(name, _)| name.starts_with("MIDWATCH_"));
    let variables: String = own.map(|(name, value)| format!("set \"{name}={value}\" && ")).collect();
    let (user, arguments) =
        (escape_markup(user), escape_markup(&format!("/S /C \"{variables}\"{program}\" daemon start\"")));
    format!(
        r#"<?xml version="1.0" encoding="UTF-16"?>
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <Triggers><LogonTrigger><UserId>{user}</UserId></LogonTrigger></Triggers>
  <Settings>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <ExecutionTimeLimit>PT0S</ExecutionTimeLimit>
  </Settings>
  <Actions><Exec><Command>cmd.exe</Command><Arguments>{arguments}</Arguments></Exec></Actions>
</Task>
"#
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_one_word_and_no_key_is_written() {
        let env = [("HOME", "/h"), ("MIDWATCH_HOME", "/q"), ("OPENAI_API_KEY", "sk-0123456789abcdefghij")];
        let home = Home::find(env.into_iter().collect()).unwrap();
        for (manager, expected) in [
            (Manager::Systemd, r#"ExecStart="/a b&c%%/midwatch" __supervisor"#),
            (Manager::Launchd, "<string>/a b&amp;c%/midwatch</string>"),
            (Manager::TaskScheduler, r#"&amp;&amp; "/a b&amp;c%/midwatch" daemon start"#),
        ] {
            let text = Service::describe(&home, manager, "/a b&c%/midwatch").unwrap().text;
            assert!(
                text.contains(expected) && text.contains("MIDWATCH_HOME") && !text.contains("sk-"),
                "{text}"
            );
        }
    }
}
