//! One file for each command, or for a few that share their arguments.

mod accept;
mod add;
mod answer;
mod attach;
mod backup;
mod bot;
mod change;
mod chat;
mod completions;
mod config;
mod cost;
mod cron;
mod daemon;
mod demo;
mod diff;
mod doctor;
mod dry_run;
mod gc;
mod init;
mod list;
mod login;
mod logs;
mod man;
mod mcp;
mod memory;
mod models;
mod notify;
mod on;
mod peer;
mod plugin;
mod pool;
mod report;
mod review;
mod routines;
mod run;
mod search;
mod show;
mod taste;
mod top;
mod trust;
mod wait;
mod web;

use midwatch_supervisor::Result;

pub use self::answer::from_typed;
pub use self::diff::open_output;
use crate::context::Context;
use crate::exit::Exit;

macro_rules! commands {
    ($($(#[$about:meta])* $name:ident($arguments:ty),)+) => {
        #[derive(clap::Subcommand)]
        #[command(defer = true)]
        pub enum Command {
            $($(#[$about])* $name(Box<$arguments>),)+
        }

        impl Command {
            pub fn run(self, context: &Context) -> Result<Exit> {
                match self {
                    $(Self::$name(arguments) => arguments.run(context),)+
                }
            }
        }
    };
}

commands! {
    /// Queue a task and print its id
    Add(add::Add),
    /// Run one task here and now, with no supervisor
    Run(run::Run),
    /// Talk to an agent in this folder; `midwatch` alone does the same
    Chat(chat::Chat),
    /// List the tasks
    List(list::List),
    /// Show one task
    Show(show::Show),
    /// Print a task's journal
    Logs(logs::Logs),
    /// Watch a task, and type to steer or answer it
    Attach(attach::Attach),
    /// Return once tasks have ended or need a person
    Wait(wait::Wait),
    /// Steer a running task, answer a parked one, or continue a finished one
    Reply(answer::Reply),
    /// Allow the call that a task is waiting on
    Approve(answer::Approve),
    /// Refuse the call that a task is waiting on
    Deny(answer::Deny),
    /// Show all that waits for you, most urgent first
    Report(report::Report),
    /// Watch the live board, and do the morning's review with single keys
    Top(top::Top),
    /// Serve the live board as a web page, and print a link that signs you in
    Web(web::Web),
    /// Show what a task changed
    Diff(diff::Diff),
    /// Merge tasks' branches, checking each merged result first
    Accept(accept::Accept),
    /// Turn tasks' work down
    Reject(accept::Reject),
    /// Have a read-only agent comment on a diff
    Review(review::Review),
    /// List and answer review comments
    Comments(review::Comments),
    /// Print a task's conversation as Markdown or JSON Lines, or write its patch
    Export(diff::Export),
    /// Search all past tasks and conversations
    Search(search::Search),
    /// Add, search and forget the notes that tasks are given
    Memory(memory::Memory),
    /// Show and teach the rules and the working style learnt from your reviews
    Taste(taste::Taste),
    /// End tasks, keeping their work on a branch
    Stop(change::Stop),
    /// Take a task up again from where it stopped
    Retry(change::Retry),
    /// Change a task that is not running
    Edit(change::Edit),
    /// Remove tasks from the list; this can be undone for 7 days
    Rm(change::Remove),
    /// Bring back removed tasks
    Restore(change::Restore),
    /// Start no more tasks; running ones finish
    Pause(daemon::Pause),
    /// Start tasks again, and retry providers that lacked a key or credit
    Resume(daemon::Resume),
    /// Queue a task on a schedule
    Cron(cron::Cron),
    /// Queue a task when something happens
    On(on::On),
    /// Send a test notification to each channel
    Notify(notify::Notify),
    /// Start, stop, inspect or install the supervisor
    Daemon(daemon::Daemon),
    /// Find teammates' machines, lend this one, and send messages
    Peer(peer::Peer),
    /// Share work through a NATS server, across sites
    Pool(pool::Pool),
    /// Fix three bugs in a scratch repository, to see how it all works
    Demo(demo::Demo),
    /// Propose setup and verify commands for this project
    Init(init::Init),
    /// Check this machine, and say what its sandbox enforces
    Doctor(doctor::Doctor),
    /// Show each setting with where it comes from
    Config(config::Config),
    /// Accept this project's settings as they are now
    Trust(trust::Trust),
    /// Store a provider's key, readable by you alone
    Login(login::Login),
    /// Manage MCP servers, or be one
    Mcp(mcp::Mcp),
    /// Serve the Agent Client Protocol to an editor, on stdin and stdout
    Acp(chat::Acp),
    /// Install and manage plugins
    Plugin(plugin::Plugin),
    /// List the providers, and which are ready
    Providers(models::Providers),
    /// List the models of providers
    Models(models::Models),
    /// Show what was spent
    Cost(cost::Cost),
    /// Remove old checkouts and tasks whose work is saved
    Gc(gc::Gc),
    /// Copy the database while work goes on, or restore a copy
    Backup(backup::Backup),
    /// Print the completion script for a shell
    Completions(completions::Completions),
    /// Write the manual pages into a folder
    Man(man::Man),
}
