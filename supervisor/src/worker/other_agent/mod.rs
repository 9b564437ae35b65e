//! One run of another agent's program, in the task's sandbox.

mod acp;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use midwatch_config::{AgentTransport, Env, OtherAgent, read_text};
use midwatch_isolation::{Command, Piped, Policy, Reader, Sandbox};
use midwatch_protocol::{last_lines, one_line, printable};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::job::Job;
use super::shell_task::Transcript;
use crate::{Error, Result};

const LARGEST_HOME_FILE: u64 = 1 << 20;
/// How long after its exit its output is waited for, since something that it started may hold the pipes.
const LAST_OUTPUT: Duration = Duration::from_secs(1);

/// Returns its final words, or why it failed. Nothing that it started is left running.
pub async fn run(
    job: &Job<'_>,
    agent: &OtherAgent,
    sandbox: &Sandbox,
    policy: &Policy,
    prompt: &str,
) -> Result<Result<String, String>> {
    let copies = if policy.confined {
        copy_home_files(job, agent, sandbox, &policy.scratch.join("home"))?
    } else {
        Vec::new()
    };
    let file = sandbox.files().stash("prompt.txt", prompt.as_bytes()).map_err(Error::input)?;
    let passed =
        agent.pass_env.iter().filter_map(|name| Some((name.clone(), job.whole_env.get(name)?.to_owned())));
    let mut env: BTreeMap<_, _> = passed.collect();
    env.insert("MIDWATCH_PROMPT_FILE".into(), file.display().to_string());
    let command = Command::shell(&agent.command).added_env(env);
    let Piped { process, mut stdin, stdout, stderr } = match agent.transport {
        AgentTransport::Pty => sandbox.spawn_on_terminal(&command, 50, 200).await?,
        AgentTransport::Pipes | AgentTransport::Acp => sandbox.spawn(&command).await?,
    };

    let (mut said, mut logged) = (Transcript::new(job), Transcript::new(job));
    let talk = async {
        if agent.transport == AgentTransport::Acp {
            return acp::converse(stdin, stdout, sandbox.files().workdir(), prompt, &mut said).await;
        }
        let feed = async {
            // A terminal would echo the prompt and cut its lines, so there it is only in the file.
            if agent.transport == AgentTransport::Pty {
                return Some(stdin);
            }
            drop(stdin.write_all(prompt.as_bytes()).await);
            drop(stdin.shutdown().await);
            drop(stdin);
            None
        };
        let reading = async { tokio::join!(feed, transcribe(stdout, &mut said)) };
        let lingering = async {
            process.wait().await;
            tokio::time::sleep(LAST_OUTPUT).await;
        };
        let _terminal = tokio::select! { biased; (kept, ()) = reading => kept, () = lingering => None };
        match process.wait().await {
            Some(exit) if exit.success() => Ok(()),
            exit => Err(exit.map_or("it was ended".into(), |exit| exit.to_string())),
        }
    };
    let ending = {
        let mut log = std::pin::pin!(transcribe(stderr, &mut logged));
        let mut talk = std::pin::pin!(talk);
        tokio::select! { biased; () = &mut log => talk.await, ending = &mut talk => {
            sandbox.end_processes().await?;
            drop(tokio::time::timeout(LAST_OUTPUT, log).await);
            ending
        } }
    };
    sandbox.end_processes().await?;
    if !copies.is_empty() {
        // From inside, since the task may have left links on the way.
        let words = ["rm", "-f"].into_iter().chain(copies.iter().filter_map(|copy| copy.to_str()));
        sandbox.run(&Command::program(words)?).await?;
    }
    let (said, logged) = (printable(&said.finish()).trim().to_owned(), logged.finish());
    let last_words = if logged.trim().is_empty() { &said } else { &logged };
    Ok(match ending {
        Ok(()) => Ok(said),
        Err(why) => Err(format!("{why}: {}", one_line(last_lines(last_words, 2), 300))),
    })
}

async fn transcribe(mut pipe: Reader, transcript: &mut Transcript<'_>) {
    let mut buffer = vec![0; 16 << 10];
    while let Ok(count @ 1..) = pipe.read(&mut buffer).await {
        transcript.push(&buffer[..count]);
    }
}

/// Copies, so that the task cannot change what the program does when the user runs it.
fn copy_home_files(
    job: &Job<'_>,
    agent: &OtherAgent,
    sandbox: &Sandbox,
    private_home: &Path,
) -> Result<Vec<PathBuf>> {
    let Some(home) = job.plain_env.get("HOME").map(Path::new) else { return Ok(Vec::new()) };
    let copy = |name: &String| {
        let text = read_text(&home.join(name), LARGEST_HOME_FILE)?;
        let mut fields = Vec::new();
        text_fields(&serde_json::from_str(&text).unwrap_or_default(), &mut fields);
        for field in fields {
            Env::from_iter([field])
                .split(&[])
                .1
                .key_like_values()
                .for_each(|secret| job.mask.borrow_mut().add(secret));
        }
        sandbox.files().write(&private_home.join(name), text.as_bytes()).map_err(Error::input)?;
        Ok(private_home.join(name))
    };
    agent.home_files.iter().filter(|name| home.join(name).is_file()).map(copy).collect()
}

fn text_fields(value: &Value, found: &mut Vec<(String, String)>) {
    for (name, field) in value.as_object().into_iter().flatten() {
        // `accessToken` looks as secret as `access_token`.
        found
            .extend(field.as_str().map(|text| (name.replace("Token", "_token").to_uppercase(), text.into())));
        text_fields(field, found);
    }
}
