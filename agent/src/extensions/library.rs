//! Finds skills, custom commands and sub-agents in the usual folders.

use std::path::{Path, PathBuf};

use midwatch_config::{Env, Paths, Plugin, join_in_any_case, nearest, read_text};
use midwatch_protocol::one_line;

use super::page::Page;

const LARGEST_PAGE: u64 = 256 << 10;
const MOST_PAGES: usize = 1000;
/// What the first message may spend on each kind.
const SKILL_HINT_BYTES: usize = 1000;
const AGENT_HINT_BYTES: usize = 300;

macro_rules! bundled {
    ($($name:literal)+) => { &[$(($name, include_str!(concat!("bundled/", $name, ".md")))),+] };
}
const SKILLS: &[(&str, &str)] =
    bundled!("commit" "code-review" "dependency-bump" "flaky-test-hunt" "security-review" "plan");
const AGENTS: &[(&str, &str)] = bundled!("general" "explore");

/// Of two pages with one name, the user's beats the project's, a plugin's and ours, in that order.
#[derive(Default)]
pub struct Library {
    /// Custom commands are among them.
    pub(super) skills: Vec<Page>,
    pub(super) agents: Vec<Page>,
    /// Folders outside the project whose files go with a skill.
    pub folders: Vec<PathBuf>,
    pub problems: Vec<String>,
}

#[derive(Clone, Copy)]
enum Source<'a> {
    User,
    Project(&'a Path),
    Plugin(&'a str),
}

impl Library {
    pub fn find(paths: &Paths, env: &Env, project: Option<&Path>, plugins: &[Plugin]) -> Self {
        let mut library = Self::default();
        library.search(&paths.config, Source::User);
        for root in env.get("HOME").or(env.get("USERPROFILE")).iter().map(Path::new) {
            [".agents", ".claude", ".codex"]
                .iter()
                .for_each(|name| library.search(&root.join(name), Source::User));
        }
        if let Some(project) = project {
            for name in [".midwatch", ".agents", ".claude"] {
                library.search(&project.join(name), Source::Project(project));
            }
        }
        plugins.iter().for_each(|plugin| library.search(&plugin.folder, Source::Plugin(&plugin.name)));
        library.with_bundled()
    }

    pub fn with_bundled(mut self) -> Self {
        for (pages, bundled) in [(&mut self.skills, SKILLS), (&mut self.agents, AGENTS)] {
            bundled.iter().flat_map(|(name, text)| Page::parse(name, text)).for_each(|page| add(pages, page));
        }
        self
    }

    fn search(&mut self, root: &Path, source: Source<'_>) {
        if !root.is_dir() {
            return;
        }
        let is_page = |path: &PathBuf| path.extension().is_some_and(|end| end.eq_ignore_ascii_case("md"));
        for folder in entries(&join_in_any_case(root, "skills")) {
            let is_main =
                |file: &PathBuf| file.file_name().is_some_and(|name| name.eq_ignore_ascii_case("SKILL.md"));
            let Some(file) = entries(&folder).into_iter().find(is_main) else { continue };
            let Some(page) = self.read(&file, folder.file_name(), source) else { continue };
            self.folders.extend(page.folder.clone().filter(|_| matches!(source, Source::User)));
            add(&mut self.skills, page);
        }
        let commands = entries(&join_in_any_case(root, "commands"));
        let deeper: Vec<_> = commands.iter().flat_map(|folder| entries(folder)).take(MOST_PAGES).collect();
        let flat = [commands, entries(&join_in_any_case(root, "prompts"))].concat();
        for file in flat.into_iter().filter(is_page) {
            if let Some(page) = self.read(&file, file.file_stem(), source) {
                add(&mut self.skills, page);
            }
        }
        for file in deeper.into_iter().filter(is_page) {
            let steps =
                [file.parent().and_then(Path::file_name), file.file_stem()].map(Option::unwrap_or_default);
            if let Some(page) = self.read(&file, Some(&steps.join(":".as_ref())), source) {
                add(&mut self.skills, page);
            }
        }
        for file in entries(&join_in_any_case(root, "agents")).into_iter().filter(is_page) {
            if let Some(page) = self.read(&file, file.file_stem(), source) {
                add(&mut self.agents, page);
            }
        }
    }

    fn read(&mut self, file: &Path, name: Option<&std::ffi::OsStr>, source: Source<'_>) -> Option<Page> {
        let read = || {
            let real = file.canonicalize().map_err(|error| error.to_string())?;
            let mut folder = real.parent().unwrap_or(&real);
            if let Source::Project(project) = source {
                // We read outside the sandbox, so a repository's link must not pick the file.
                let inside =
                    project.canonicalize().ok().and_then(|project| folder.strip_prefix(project).ok());
                let is_page = real.extension().is_some_and(|end| end.eq_ignore_ascii_case("md"));
                folder = inside
                    .filter(|_| is_page)
                    .ok_or("it is a link to something other than a page of the project")?;
            }
            if !real.is_file() {
                return Err("it is not a file".into());
            }
            let text = read_text(&real, LARGEST_PAGE).map_err(|error| error.to_string())?;
            let mut page = Page::parse(&name.unwrap_or_default().to_string_lossy(), &text)?;
            // A repository's page is only text: it does not choose who is sent the code, or paid.
            page.model.take_if(|_| matches!(source, Source::Project(_)));
            if let Source::Plugin(plugin) = source {
                page.name = format!("{plugin}:{}", page.name);
            }
            Ok::<_, String>(Page { folder: Some(folder.into()), ..page })
        };
        read()
            .map_err(|problem| self.problems.push(format!("{} is left out: {problem}", file.display())))
            .ok()
    }

    /// The name and description of each skill and custom command.
    pub fn skills(&self) -> impl Iterator<Item = (&str, &str)> {
        self.skills.iter().map(|page| (&*page.name, &*page.description))
    }

    pub fn agents(&self) -> impl Iterator<Item = (&str, &str)> {
        self.agents.iter().map(|page| (&*page.name, &*page.description))
    }

    /// What a prompt such as `/review src` stands for. `None` if it calls for no command.
    pub fn expand(&self, prompt: &str) -> Result<Option<String>, String> {
        let Some(rest) = prompt.trim().strip_prefix('/') else { return Ok(None) };
        let (name, arguments) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
        if let Some(page) = named(&self.skills, name) {
            return Ok(Some(page.with_its_files(arguments.trim())));
        }
        if name.contains(['/', '.']) || Path::new("/").join(name).exists() {
            return Ok(None);
        }
        if let Some(problem) =
            self.problems.iter().find(|problem| problem.to_lowercase().contains(&name.to_lowercase()))
        {
            return Err(format!("there is no command /{name}; {problem}"));
        }
        match nearest(name, self.skills.iter().map(|page| page.name.as_str())) {
            Some(likely) => Err(format!("there is no command /{name}; did you mean /{likely}?")),
            None => Err(format!("there is no command /{name}; if that is plain text, put a word before it")),
        }
    }

    pub(super) fn hints(&self) -> impl Iterator<Item = String> {
        let skills = hint(
            "Skills (tool_call skill_load {name}, or {query} to search)",
            &self.skills,
            SKILL_HINT_BYTES,
        );
        let agents = hint("Sub-agents (tool_call agent_run {prompt, agent})", &self.agents, AGENT_HINT_BYTES);
        skills.into_iter().chain(agents)
    }
}

impl Page {
    pub(super) fn with_its_files(&self, arguments: &str) -> String {
        let place = self
            .folder
            .as_ref()
            .map(|folder| format!("\n\n(Files that this names may be in {}.)", folder.display()));
        self.filled(arguments) + &place.unwrap_or_default()
    }
}

/// A page in a plugin or a folder answers to its short name too, unless another page has it.
pub(super) fn named<'a>(pages: &'a [Page], name: &str) -> Option<&'a Page> {
    let name = name.trim().to_lowercase();
    let ending = format!(":{name}");
    pages.iter().find(|page| page.name == name || page.name.ends_with(&ending))
}

fn add(pages: &mut Vec<Page>, page: Page) {
    if pages.iter().all(|known| known.name != page.name) {
        pages.push(page);
    }
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten().take(MOST_PAGES);
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// The user's pages within `room` bytes: with as much description as fits, or else by name.
fn hint(heading: &str, pages: &[Page], room: usize) -> Option<String> {
    let pages: Vec<_> = pages.iter().filter(|page| page.folder.is_some() && !page.is_manual).collect();
    let each = room.checked_div(pages.len())?;
    let entry = |page: &&Page| match each.saturating_sub(page.name.len() + 5) {
        width @ 20.. => format!("{} ({})", page.name, one_line(&page.description, width)),
        _ => page.name.clone(),
    };
    let all = pages.iter().map(entry).collect::<Vec<_>>().join(", ");
    let shown = crate::clip::head(&all, room);
    Some(format!("{heading}: {shown}{}", if shown.len() < all.len() { "… and more" } else { "" }))
}
