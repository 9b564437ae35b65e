//! Speech as input: record or read a clip, transcribe it, and obey it or hand it back as a draft.

mod clip;
mod grammar;
mod recorder;

use std::io::IsTerminal;
use std::path::Path;

use midwatch_protocol::{one_line, printable};
use midwatch_providers::{Catalog, ResolveError, Transcriber};
use midwatch_supervisor::{Error, Result, block_on};

use self::clip::Clip;
use self::grammar::Meaning;
use crate::context::Context;
use crate::ui::{BOLD, DIM, Line, PLAIN};

const USUAL_MODELS: [&str; 2] = ["openai/whisper-1", "groq/whisper-large-v3-turbo"];

pub enum Heard {
    /// A command, which was applied. The text says which.
    Done(String),
    /// Anything else. Nothing is done with it until the user has seen it.
    Draft(String),
}

/// With no `file` it records, for which the terminal must be in its usual mode.
pub fn listen(context: &Context, file: Option<&Path>, local_only: bool) -> Result<Heard> {
    let settings = context.settings()?.settings;
    let transcriber = transcriber(&context.home.catalog(&settings))?;
    if (local_only || settings.defaults.local_only == Some(true)) && !transcriber.is_local() {
        let name = transcriber.name();
        return Err(Error::Input(format!(
            "{name} is not local, and this is local-only; set `voice.model` to a local server"
        )));
    }
    let clip = match file {
        Some(file) => Clip::read(file)?,
        None => recorder::record(context, &settings.voice.recorder)?,
    };
    context.ui.progress(&Line::new(DIM, format!("transcribing with {}", transcriber.name())));
    let text =
        block_on(transcriber.transcribe(&clip.bytes, clip.ending, settings.voice.language.as_deref()))?;
    let text = text.map_err(|fault| Error::Failed(fault.message))?;
    let text = printable(&text).split_whitespace().collect::<Vec<_>>().join(" ");
    match grammar::interpret(&text) {
        Meaning::Silence => Err(Error::input("no speech was heard; check the microphone or the file")),
        Meaning::NearMiss(hint) => {
            Err(Error::Input(format!("heard \"{}\", and did nothing; {hint}", one_line(&text, 100))))
        }
        Meaning::Command(op, done) => context.client().apply(*op).map(|_| Heard::Done(done)),
        Meaning::Prompt => Ok(Heard::Draft(text)),
    }
}

fn transcriber(catalog: &Catalog<'_>) -> Result<Transcriber> {
    if let Some(name) = &catalog.settings().voice.model {
        return catalog.transcriber(name).map_err(|error| Error::Input(format!("voice.model: {error}")));
    }
    let mut usual = USUAL_MODELS.iter().map(|name| catalog.transcriber(name));
    let none = "nothing is set up to transcribe; set OPENAI_API_KEY or GROQ_API_KEY, or `voice.model` for another server";
    let found = usual.find(|found| !matches!(found, Err(ResolveError::MissingKey { .. })));
    found.ok_or_else(|| Error::input(none))?.map_err(Error::input)
}

/// The draft if the user agrees, or what they type in its place. `None` if they refuse or cannot be asked.
pub fn confirm(context: &Context, draft: String) -> Result<Option<String>> {
    context.ui.progress(&Line::new(BOLD, "heard: ").and(PLAIN, &draft));
    if !std::io::stdin().is_terminal() {
        return Ok(None);
    }
    context.ui.progress(&Line::plain("Type y to queue it, n to drop it, or the prompt as it should be:"));
    let typed = read_line()?;
    Ok(match &*typed.trim().to_lowercase() {
        "y" | "yes" => Some(draft),
        "" | "n" | "no" => None,
        _ => Some(typed.trim().into()),
    })
}

fn read_line() -> Result<String> {
    let mut line = String::new();
    std::io::stdin().read_line(&mut line).map(|_| line).map_err(Error::io("read the terminal"))
}
