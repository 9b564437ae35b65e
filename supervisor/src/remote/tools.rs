//! The agent's way to the mesh: the same ops as the command line's, recorded as its task's.

use async_trait::async_trait;
use midwatch_agent::{Tool, ToolContext, ToolError, ToolOutput, as_data, tool_spec};
use midwatch_protocol::{Author, PeerOp, Profile, TaskId, ToolSpec};
use serde_json::{Value, json};

use crate::worker::blocking;
use crate::{Client, Home};

const WIDENS: Option<&str> = Some("it changes who can reach this machine, or how it is known");

/// From the arguments and the op's answer, the part that was asked for.
type Pick = fn(&Value, Value) -> Value;

struct PeerTool {
    spec: ToolSpec,
    approval: Option<&'static str>,
    op: fn(&Value) -> PeerOp,
    pick: Pick,
    home: Home,
    task: TaskId,
}

fn text(arguments: &Value, name: &str) -> Option<String> {
    arguments[name].as_str().map(str::to_owned)
}

fn profile(arguments: &Value) -> Profile {
    Profile { name: text(arguments, "name"), role: text(arguments, "role"), ..Profile::default() }
}

fn peers(status: &Value, is_wanted: impl Fn(&Value) -> bool) -> Value {
    status["peers"].as_array().into_iter().flatten().filter(|peer| is_wanted(peer)).cloned().collect()
}

pub fn peer_tools(home: &Home, task: TaskId) -> Vec<Box<dyn Tool>> {
    let tool = |name, about, required, arguments: &[&str], approval, op, pick| -> Box<dyn Tool> {
        let properties = arguments.iter().map(|name| (*name, json!({ "type": "string" }))).collect::<Value>();
        let properties = if arguments.is_empty() { json!({}) } else { properties };
        Box::new(PeerTool {
            spec: tool_spec(name, about, required, properties),
            approval,
            op,
            pick,
            home: home.clone(),
            task,
        })
    };
    let (status, whole): (fn(&Value) -> PeerOp, Pick) = (|_| PeerOp::Status, |_, told| told);
    vec![
        tool(
            "peer_discover",
            "List machines on the network that are not in the user's team.",
            0,
            &[],
            None,
            status,
            |_, told| peers(&told, |peer| peer["joined"] == false),
        ),
        tool(
            "peer_list",
            "List the team's machines, with their roles and what they lend.",
            0,
            &[],
            None,
            status,
            |_, told| peers(&told, |peer| peer["joined"] == true),
        ),
        tool(
            "peer_info",
            "Describe one teammate's machine, or this one if none is named.",
            0,
            &["peer"],
            None,
            status,
            |asked, mut told| {
                let Some(name) = text(asked, "peer") else {
                    told.as_object_mut().map(|fields| fields.remove("peers"));
                    return told;
                };
                peers(&told, |peer| {
                    peer["name"].as_str().is_some_and(|theirs| theirs.eq_ignore_ascii_case(&name))
                })
            },
        ),
        tool(
            "peer_ping",
            "Check that a teammate's machine answers.",
            1,
            &["peer"],
            None,
            |asked| PeerOp::Ping(text(asked, "peer").unwrap_or_default()),
            whole,
        ),
        tool("peer_send", "Send a message to a teammate's machine.", 2, &["peer", "text"], None, send, whole),
        tool(
            "peer_broadcast",
            "Send a message to every teammate's machine.",
            1,
            &["text"],
            None,
            send,
            whole,
        ),
        tool(
            "peer_inbox",
            "Read the unread messages from teammates' machines.",
            0,
            &[],
            None,
            |_| PeerOp::Inbox { all: false },
            whole,
        ),
        tool(
            "peer_share",
            "Turn the mesh on, or set this machine's name and role in the team.",
            0,
            &["name", "role"],
            WIDENS,
            |asked| PeerOp::Share(profile(asked)),
            whole,
        ),
        tool(
            "peer_join",
            "Join a team of machines with an invitation code.",
            1,
            &["code", "address"],
            WIDENS,
            |asked| PeerOp::Join {
                code: text(asked, "code").unwrap_or_default(),
                address: text(asked, "address"),
                profile: Profile::default(),
            },
            whole,
        ),
        tool(
            "peer_disconnect",
            "Turn the mesh off on this machine.",
            0,
            &[],
            WIDENS,
            |_| PeerOp::Disconnect,
            whole,
        ),
    ]
}

fn send(asked: &Value) -> PeerOp {
    PeerOp::Send { to: text(asked, "peer"), text: text(asked, "text").unwrap_or_default() }
}

#[async_trait(?Send)]
impl Tool for PeerTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn needs_approval(&self) -> Option<&str> {
        self.approval
    }

    async fn run(&self, arguments: Value, context: &ToolContext<'_>) -> Result<ToolOutput, ToolError> {
        let (home, author, op) = (self.home.clone(), Author::Task(self.task), (self.op)(&arguments));
        let told = blocking(move || Client::new(&home).peer(author, op)).await.map_err(ToolError::failed)?;
        // Names, roles and messages are other people's words.
        Ok(as_data("the mesh", &(self.pick)(&arguments, told).to_string(), &context.files().await?).into())
    }
}
