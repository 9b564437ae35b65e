//! Habits that can be seen in a line of code. A user who takes one out, or a codebase that lacks it, is against it.

use std::collections::BTreeMap;
use std::path::Path;

use jiff::Timestamp;
use midwatch_config::read_text;

use super::{Check, Evidence, Origin, Rule};
use crate::Result;

const SCRIPTS: &str = "js jsx mjs ts tsx";
const CODE: &str = "c cc cpp cs go h java js jsx kt mjs php py rb rs sh swift ts tsx";
const MOST_FILES: usize = 2000;
const LARGEST_FILE: u64 = 256 << 10;
/// Less code than this shows no convention.
const FEWEST_LINES: usize = 200;
/// A convention of layout, which shows on most lines, may be broken on one in this many. Any other on none.
const TOLERANCE: usize = 1000;
const LAYOUT: [&str; 4] = ["indent", "width", "quotes", "semicolons"];

/// Habits of one family are alternatives, the strictest first: a codebase is given only one of them.
/// Each has its family, its rule, the files that it can be seen in, and how it looks.
const HABITS: &[(&str, &str, &str, &str)] = &[
    ("indent", "indent with spaces, not tabs", CODE, r"^\t"),
    ("indent", "indent with tabs, not spaces", CODE, r"^  +[^ *]"),
    ("width", "keep lines within 80 columns", CODE, r"^.{81}"),
    ("width", "keep lines within 100 columns", CODE, r"^.{101}"),
    ("width", "keep lines within 120 columns", CODE, r"^.{121}"),
    ("quotes", "put strings in double quotes", "js jsx mjs py rb ts tsx", r#"^[^"`#/]*[(\[=,:] ?'[^'"]*'"#),
    ("quotes", "put strings in single quotes", "js mjs py rb ts", r#"^[^'`#/]*[(\[=,:] ?"[^'"]+""#),
    ("semicolons", "end statements without semicolons", SCRIPTS, r";$"),
    ("todo", "leave no TODO or FIXME comments", CODE, r"(//|#|/\*) *(TODO|FIXME)"),
    ("comments", "let names explain the code, and write few comments", CODE, r"^\s*(// |# )"),
    ("unwrap", "handle errors without unwrap()", "rs", r"\.unwrap\(\)"),
    ("unsafe", "write no unsafe blocks", "rs", r"unsafe \{"),
    ("print", "leave no println! or dbg! calls", "rs", r"(println|dbg)!\("),
    ("print", "leave no console.log calls", SCRIPTS, r"console\.log\("),
    ("print", "leave no print() calls", "py", r"^\s*print\("),
    ("print", "leave no fmt.Print calls", "go", r"fmt\.Print"),
    ("var", "declare with const or let, not var", SCRIPTS, r"^\s*var "),
    ("any", "do not use the type any", "ts tsx", r"(:| as) any([^A-Za-z]|$)"),
    ("except", "name the exception that is caught", "py", r"^\s*except\s*:"),
    ("wildcard", "import names one by one, not with *", "java py", r"import ([a-z.]+\.)?\*"),
    ("panic", "return errors, and do not panic", "go", r"^\s*panic\("),
];

pub(super) struct Habit {
    family: &'static str,
    pub text: String,
    pub check: Check,
}

impl Habit {
    /// Some comments are always right, so none is refused.
    pub fn enforceable_check(&self) -> Option<Check> {
        (self.family != "comments").then(|| self.check.clone())
    }
}

pub(super) fn ending(path: &str) -> &str {
    path.rsplit_once('.').map_or("", |(_, ending)| ending)
}

pub(super) fn habits(ending: &str) -> impl Iterator<Item = Habit> {
    let seen_here = HABITS.iter().filter(move |(_, _, files, _)| files.split(' ').any(|own| own == ending));
    seen_here.map(move |(family, rule, _, looks)| Habit {
        family,
        text: format!("In .{ending} files, {rule}."),
        check: Check { forbid: (*looks).into(), files: vec![ending.into()] },
    })
}

/// Rules that the code under `root` already keeps to.
pub fn conventions(root: &Path, now: Timestamp) -> Result<Vec<Rule>> {
    let walk = ignore::WalkBuilder::new(root).require_git(false).sort_by_file_name(Ord::cmp).build();
    let files = walk.flatten().filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
    let sources = files.filter_map(|file| {
        let ending = ending(file.file_name().to_str()?);
        let ending = CODE.split(' ').find(|own| *own == ending)?;
        Some((ending, read_text(file.path(), LARGEST_FILE).ok()?))
    });
    let mut code = BTreeMap::<_, Vec<_>>::new();
    sources.take(MOST_FILES).for_each(|(ending, text)| code.entry(ending).or_default().push(text));

    let mut rules = Vec::new();
    for (ending, texts) in code {
        let lines = || texts.iter().flat_map(|text| text.lines());
        let (all, mut settled) = (lines().count(), None);
        for habit in habits(ending).filter(|_| all >= FEWEST_LINES) {
            let breaches = habit.check.breaches(lines());
            let allowed = if LAYOUT.contains(&habit.family) { all / TOLERANCE } else { 0 };
            if breaches <= allowed && settled.replace(habit.family) != Some(habit.family) {
                let mut rule =
                    Rule::given(&habit.text, habit.enforceable_check(), Origin::Codebase, None, now)?;
                let what = format!("{breaches} of the {all} lines in .{ending} files go against it");
                rule.evidence = vec![Evidence::new(now, None, true, &what)];
                rules.push(rule);
            }
        }
    }
    Ok(rules)
}
