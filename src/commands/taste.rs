use std::path::PathBuf;

use jiff::Timestamp;
use midwatch_memory::taste::{Check, Origin, Portable, Rule, Standing, conventions};
use midwatch_memory::{Memory, Scope};
use midwatch_protocol::{TaskId, one_line};
use midwatch_supervisor::{Error, Result};
use serde_json::{Value, json};

use super::memory::Reach;
use crate::context::Context;
use crate::exit::Exit;
use crate::ui::{BOLD, DIM, GOOD, Line, PLAIN, WARN};

const MAX_IMPORT_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Taste {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the rules, and how each working style has done
    List {
        /// Also the patterns that are too rare to be suggested
        #[arg(long)]
        all: bool,
    },
    /// Show the evidence for a rule
    Why { id: String },
    /// Teach a rule, or adopt a suggested one by its id
    Learn(Learn),
    /// Drop rules with their evidence
    Forget {
        #[arg(value_name = "ID", required = true)]
        ids: Vec<String>,
    },
    /// Suggest rules that this project's code already keeps to
    Init,
    /// Print the rules in force as JSON, without their evidence
    Export(Reach),
    /// Adopt the rules of an exported file
    Import {
        file: PathBuf,
        #[command(flatten)]
        reach: Reach,
    },
}

#[derive(clap::Args)]
struct Learn {
    #[arg(value_name = "RULE|ID")]
    rule: String,
    /// Refuse an edit that adds a line with this regular expression
    #[arg(long, value_name = "REGEX")]
    forbid: Option<String>,
    /// Refuse only in files with these endings
    #[arg(long, value_name = "ENDING", value_delimiter = ',', requires = "forbid")]
    files: Vec<String>,
    /// For this one conversation
    #[arg(long, value_name = "ID", conflicts_with_all = ["global", "local_only"])]
    task: Option<TaskId>,
    #[command(flatten)]
    reach: Reach,
}

struct Rulebook<'a> {
    context: &'a Context<'a>,
    memory: Memory,
    scopes: Vec<Scope>,
    now: Timestamp,
}

impl Taste {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let (memory, scopes) = super::memory::open(context)?;
        let book = Rulebook { context, memory, scopes, now: Timestamp::now() };
        match self.action.unwrap_or(Action::List { all: false }) {
            Action::List { all } => book.list(all),
            Action::Why { id } => book.why(&id),
            Action::Learn(learn) => book.learn(learn),
            Action::Forget { ids } => book.forget(&ids),
            Action::Init => book.init(),
            Action::Export(reach) => book.export(&reach.scope(context)?),
            Action::Import { file, reach } => book.import(&file, &reach.scope(context)?),
        }?;
        Ok(Exit::Success)
    }
}

impl Rulebook<'_> {
    fn find(&self, id: &str) -> Result<(Scope, Rule)> {
        let found = self
            .memory
            .rules(&self.scopes, self.now)?
            .into_iter()
            .find(|(_, rule)| rule.id.eq_ignore_ascii_case(id.trim()));
        found.ok_or_else(|| {
            Error::Input(format!(
                "there is no rule `{}` here; `midwatch taste list --all` has the ids",
                one_line(id, 80)
            ))
        })
    }

    fn describe(&self, (scope, rule): &(Scope, Rule)) -> Value {
        let mut value = json!(rule);
        value["confidence"] = json!(rule.confidence(self.now));
        value["level"] = json!(rule.task.map_or(scope.level(), |_| "conversation"));
        value["in_force"] = json!(rule.is_in_force(self.now));
        value["refuses"] = json!(rule.can_refuse(self.now));
        value
    }

    fn show(&self, rules: &[(Scope, Rule)]) {
        let row = |(scope, rule): &(Scope, Rule)| {
            let standing = match rule.standing {
                _ if rule.can_refuse(self.now) => Line::new(GOOD, "refuses"),
                _ if rule.is_in_force(self.now) => Line::new(GOOD, "in force"),
                Standing::Adopted => Line::new(DIM, "faded"),
                other => Line::new(WARN, other),
            };
            let level = rule.task.map_or(scope.level().into(), |id| format!("task {id}"));
            let confidence = format!("{:.2}", rule.confidence(self.now));
            vec![
                Line::plain(&rule.id),
                Line::new(DIM, level),
                standing,
                Line::plain(confidence),
                Line::plain(&rule.text).and(
                    DIM,
                    rule.check
                        .iter()
                        .map(|check| format!("  (forbids {})", check.forbid))
                        .collect::<String>(),
                ),
            ]
        };
        match rules {
            _ if self.context.ui.wants_json() => {
                self.context.ui.json(&Vec::from_iter(rules.iter().map(|rule| self.describe(rule))))
            }
            [] => {}
            _ => self
                .context
                .ui
                .table(&["ID", "LEVEL", "STANDING", "CONF", "RULE"], rules.iter().map(row).collect()),
        }
    }

    fn list(&self, all: bool) -> Result<()> {
        let (ui, mut rules) = (self.context.ui, self.memory.rules(&self.scopes, self.now)?);
        rules.retain(|(_, rule)| all || rule.standing != Standing::Pattern);
        rules.sort_by(|(_, one), (_, other)| other.confidence(self.now).total_cmp(&one.confidence(self.now)));
        let bandit = self.memory.taste(&Reach::default().scope(self.context)?, self.now)?.bandit;
        if ui.wants_json() {
            let rules: Vec<_> = rules.iter().map(|rule| self.describe(rule)).collect();
            let styles: Value = bandit.arms().map(|(style, arm)| (style.as_str(), json!(arm))).collect();
            ui.json(&json!({"rules": rules, "styles": styles, "epsilon": bandit.epsilon()}));
            return Ok(());
        }
        self.show(&rules);
        if rules.is_empty() {
            ui.note("no rules yet; they come from your reviews, `midwatch taste init` and `midwatch taste learn RULE`");
        }
        let tried: Vec<_> = bandit.arms().filter(|(_, arm)| arm.updates > 0).collect();
        if !tried.is_empty() {
            let row = |(style, arm): (_, midwatch_memory::taste::Arm)| {
                let name = Line::new(if style == bandit.best() { BOLD } else { PLAIN }, style);
                vec![name, Line::plain(format!("{:.2}", arm.value)), Line::plain(arm.updates)]
            };
            ui.say("");
            ui.table(&["STYLE", "VALUE", "REWARDS"], tried.into_iter().map(row).collect());
        }
        Ok(())
    }

    fn why(&self, id: &str) -> Result<()> {
        let (ui, found) = (self.context.ui, self.find(id)?);
        if ui.wants_json() {
            ui.json(&self.describe(&found));
            return Ok(());
        }
        self.show(std::slice::from_ref(&found));
        if let Some(Check { forbid, files }) = &found.1.check {
            ui.say(format!(
                "\nIt forbids {forbid} in {} files.",
                if files.is_empty() { "all".into() } else { files.join(", ") }
            ));
        }
        ui.say("");
        found.1.evidence.iter().for_each(|evidence| ui.say(evidence));
        Ok(())
    }

    fn teach(&self, scope: &Scope, rules: Vec<Rule>) -> Result<()> {
        let taught = self.memory.change_taste(scope, self.now, |taste| {
            rules
                .into_iter()
                .map(|rule| Ok((scope.clone(), taste.teach(rule)?)))
                .collect::<midwatch_memory::Result<Vec<_>>>()
        })?;
        self.show(&taught);
        Ok(())
    }

    fn learn(&self, Learn { rule, forbid, files, task, reach }: Learn) -> Result<()> {
        let (mut scope, mut check) =
            (reach.scope(self.context)?, forbid.map(|forbid| Check { forbid, files }));
        let mut text = self.memory.scrub(&rule);
        if rule.len() == 6 && rule.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            let (home, known) = self.find(&rule)?;
            (text, check) = (known.text, check.or(known.check));
            scope = if scope.level() == "project" { home } else { scope };
        }
        if let Some(id) = task {
            let spec = self.context.store()?.spec(id)?;
            scope = midwatch_supervisor::memory::scope_of(&spec).ok_or_else(|| {
                Error::Input(format!("task {id} follows no rules; name an agent task of yours"))
            })?;
        }
        self.teach(&scope, vec![Rule::given(&text, check, Origin::User, task, self.now)?])
    }

    fn forget(&self, ids: &[String]) -> Result<()> {
        let found = ids.iter().map(|id| self.find(id)).collect::<Result<Vec<_>>>()?;
        for (scope, gone) in &found {
            self.memory.change_taste(scope, self.now, |taste| {
                taste.rules.retain(|rule| rule.id != gone.id);
                Ok(())
            })?;
        }
        match self.context.ui.wants_json() {
            true => self.show(&found),
            false => found
                .iter()
                .for_each(|(_, rule)| self.context.ui.say(format!("forgot {}: {}", rule.id, rule.text))),
        }
        Ok(())
    }

    fn init(&self) -> Result<()> {
        let (project, known) = (self.context.project()?, self.memory.rules(&self.scopes, self.now)?);
        let mut rules = conventions(&project, self.now)?;
        rules.retain(|rule| {
            !known.iter().any(|(_, old)| old.id == rule.id && old.standing != Standing::Pattern)
        });
        let advice = match rules[..] {
            [] => "the code shows no new convention; `midwatch taste learn RULE` teaches one",
            _ => "these are only suggested; `midwatch taste learn ID` adopts one",
        };
        self.teach(&Scope::of(&project, false), rules).map(|()| self.context.ui.note(advice))
    }

    fn export(&self, scope: &Scope) -> Result<()> {
        let rules = self.memory.taste(scope, self.now)?.rules;
        let shared = rules.iter().filter(|rule| rule.is_in_force(self.now) && rule.task.is_none());
        self.context.ui.json_array(shared.map(|rule| Ok(rule.export(self.now))))
    }

    fn import(&self, file: &std::path::Path, scope: &Scope) -> Result<()> {
        let rules: Vec<Portable> = serde_json::from_str(&midwatch_config::read_text(file, MAX_IMPORT_BYTES)?)
            .map_err(|error| {
                Error::Input(format!(
                    "{} is not what `midwatch taste export` prints: {error}",
                    file.display()
                ))
            })?;
        let import =
            |rule: Portable| Rule::import(Portable { text: self.memory.scrub(&rule.text), ..rule }, self.now);
        self.teach(scope, rules.into_iter().map(import).collect::<midwatch_memory::Result<_>>()?)
    }
}
