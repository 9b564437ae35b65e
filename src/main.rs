//! The command line: one front end of the supervisor.

mod add_from_json;
mod board;
mod commands;
mod context;
mod editors;
mod exit;
mod follow;
mod tui;
mod ui;
mod view;
mod voice;
mod web;

use std::process::ExitCode;

use clap::Parser;
use midwatch_config::Env;
use midwatch_supervisor::{Home, Role};

use crate::commands::Command;
use crate::context::Context;
use crate::exit::Exit;
use crate::ui::Ui;

/// Runs coding agents while nobody watches: queue work at night, review verified branches in the morning.
#[derive(Parser)]
#[command(name = "midwatch", version, arg_required_else_help = true, after_help = exit::HELP)]
struct Cli {
    /// Print JSON on stdout
    #[arg(long, global = true, help_heading = "Output")]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

fn main() -> ExitCode {
    midwatch_isolation::serve_if_keeper();
    if let Some(role) = Role::of_this_process() {
        let served = Home::find(Env::current()).and_then(|home| midwatch_supervisor::serve(role, &home));
        return served.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let is_bare = std::env::args_os().len() == 1 && tui::terminal::is_present();
    let Cli { json, command } =
        if is_bare { Cli { json: false, command: Command::Chat(Box::default()) } } else { Cli::parse() };
    let (ui, ends_in_a_result) = (Ui::new(json), json && matches!(command, Command::Run(_)));
    let ran = Home::find(Env::current())
        .and_then(|home| command.run(&Context { home: &home, ui: &ui }).map_err(|error| home.explain(error)));
    let exit = ran.unwrap_or_else(|error| {
        if ends_in_a_result {
            ui.json(&serde_json::json!({ "type": "result", "task": null, "error": error.to_string() }));
        }
        ui.error(&error.to_string());
        if error.is_bad_input() { Exit::BadInput } else { Exit::Failed }
    });
    ExitCode::from(ui.finish(exit) as u8)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Many of them reach other machines, so they are parsed and not run.
    #[test]
    fn every_command_line_in_the_docs_is_understood() {
        let docs = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("docs");
        let pages = docs.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|page| page.is_file());
        let text: String = pages
            .chain([docs.join("../README.md")])
            .map(|page| std::fs::read_to_string(page).unwrap())
            .collect();
        let blocks = text.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
        let (mut understood, script) = (0, blocks.collect::<String>().replace("\\\n", " "));
        for line in script.lines() {
            let words = shlex::split(line).expect(line);
            for command in words.split(|word| ["&&", "|", ">"].contains(&word.as_str())) {
                if let Some(start) =
                    command.iter().take(2).position(|word| word == "midwatch").filter(|_| command.len() > 1)
                {
                    Cli::try_parse_from(&command[start..]).unwrap_or_else(|error| panic!("{line}\n{error}"));
                    understood += 1;
                }
            }
        }
        assert!(understood > 50);
    }
}
